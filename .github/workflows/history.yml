name: speed history

on:
  push:
    branches: [main]

permissions:
  contents: write

# Only one run writes at a time. GitHub cancels all but one of those that wait, so each run catches up.
# It times every commit on main's first-parent line that lacks timings, back to the oldest that has them.
concurrency: speed-history

env:
  # A branch, since the Actions cache expires after a week without use.
  BRANCH: speed-history
  FOLDER: results/asv/github
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  history:
    runs-on: ubuntu-latest
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v7
        with:
          # The run that survives need not be that of the last push.
          ref: main
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Check out the history
        run: |
          if git rev-parse --verify --quiet "origin/$BRANCH"; then
            git worktree add -B "$BRANCH" "$FOLDER" "origin/$BRANCH"
          else
            git worktree add --detach "$FOLDER"
            git -C "$FOLDER" switch --orphan "$BRANCH"
          fi
      - run: pip install tox
      - name: Time the commits that it lacks
        run: |
          git config user.name "github-actions[bot]"
          git config user.email "41898282+github-actions[bot]@users.noreply.github.com"
          # The history begins at the oldest commit with timings, or else at the newest commit.
          newest=$(git rev-parse HEAD)
          begun=false
          status=0
          for commit in $(git rev-list --first-parent --reverse HEAD); do
            if compgen -G "$FOLDER/${commit:0:8}-*.json" > /dev/null; then
              begun=true
            elif [[ $begun == true || $commit == "$newest" ]]; then
              tox -e asv -- --history "$commit^!" --machine github || status=1
              # Each commit is pushed at once, so that a timeout loses only the one in progress.
              git -C "$FOLDER" add --all
              if ! git -C "$FOLDER" diff --cached --quiet; then
                git -C "$FOLDER" commit --message "Time $commit"
                git -C "$FOLDER" push origin "$BRANCH"
              fi
            fi
          done
          exit $status
      - uses: actions/upload-artifact@v7
        with:
          name: asv-site
          path: .asv/html
          include-hidden-files: true
          # An earlier run may have left nothing to time.
          if-no-files-found: ignore

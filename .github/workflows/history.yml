name: speed history

on:
  push:
    branches: [main]

permissions:
  contents: write

# Each run adds to the results of the one before.
concurrency: speed-history

env:
  # A branch, since the Actions cache expires after a week without use.
  BRANCH: speed-history
  FOLDER: results/asv/github
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  history:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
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
      - run: tox -e asv -- --history 'HEAD^!' --machine github
      - name: Add this commit's results to it
        working-directory: ${{ env.FOLDER }}
        run: |
          git config user.name "github-actions[bot]"
          git config user.email "41898282+github-actions[bot]@users.noreply.github.com"
          git add --all
          git diff --cached --quiet || git commit --message "Time $GITHUB_SHA"
          git push origin "$BRANCH"
      - uses: actions/upload-artifact@v4
        with:
          name: asv-site
          path: .asv/html
          include-hidden-files: true

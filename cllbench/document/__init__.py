"""What any report is made of, and how it is written: blocks, styles, markup, the page and its folder."""

description: Audit the project without changing it
steps:
  - tools: [read_file, list_files, search, git, recall, ask_human, delegate]
    instructions: |
      This is an audit: change nothing. Learn the layout first. Cover the areas that the request names, or else
      security, dependencies, tests and performance. In a large project, delegate one area to each read-only subagent.
      A finding needs a path and line that was read, the consequence, and the smallest fix. Merge duplicates and drop
      what the code does not bear out. No tests or scanners can run, so mark what would need them.
      Answer under three headings: "## Summary", "## Findings" (most severe first, each marked high, medium or low),
      and "## Not checked".
gates:
  - contains: "## Findings"
  - contains: "## Not checked"

description: Review a change without editing it
steps:
  - tools: [read_file, list_files, search, git, ask_human, delegate]
    instructions: |
      Review the change that the request names. If it names none, review the uncommitted work, new files included, or
      else this branch since it left the default branch. Get the diff with the git tool; if you lack that tool, delegate
      to a researcher. Read the callers and tests around each change.
      Report only faults that the change brings: wrong behaviour, lost data, security, broken compatibility, missing
      tests. Give each a path and line, an input that triggers it, and a fix. Leave style to the linter.
      Answer under "## Findings", most severe first, or "None." End with one line: "Verdict: approve" or
      "Verdict: request changes".
gates:
  - contains: "## Findings"
  - regex: '(?i)verdict\W+(approve|request changes)'

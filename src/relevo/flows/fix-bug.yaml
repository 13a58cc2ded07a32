description: Reproduce a bug, fix its cause and prove the fix
steps:
  - instructions: |
      Fix one bug. First reproduce it with a test that fails for the reported reason. Then find the cause and make the
      smallest change that removes it. Run that test and the ones around it. Weaken no test and refactor nothing.
      Look for the same mistake elsewhere. If you cannot reproduce the bug, say what you tried instead of guessing.
      Answer under three headings: "## Cause", "## Fix", and "## Proof" (the commands run, with their results before
      and after the fix).
gates:
  - contains: "## Cause"
  - contains: "## Proof"

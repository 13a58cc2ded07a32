# relevo run --plan port.yaml --branch port
tasks:
  - name: survey
    role: researcher
    objective: List the ways in which the modules under src use os.path, with the pathlib form of each.

  - name: port
    for_each: src/**/*.py
    role: refactorer
    objective: Replace os.path with pathlib in {item}. Change no behaviour.
    boundaries: Edit only {item}.
    check: python3 -m py_compile {item} && ! grep -n os.path {item}
    depends_on: [survey]

  - name: leftovers
    command: "! grep -rn --include=*.py os.path src"
    depends_on: [port]

"""Run as a script for each of Claude Code's commands: hands the line to the worker, and prints what comes back."""

import os
import socket
import sys

if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as worker:
        worker.connect(sys.argv[1])
        worker.sendall(os.fsencode(sys.argv[2]) + b"\0")
        answer = worker.makefile("rb").read() or b"\x01The command was interrupted."
    sys.stdout.buffer.write(answer[1:])
    sys.exit(answer[0])

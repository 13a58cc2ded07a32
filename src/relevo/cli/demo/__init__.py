"""`relevo demo`: a real run on a small bundled project. Only the model's replies are scripted."""

from relevo.cli.demo.show import demo

__all__ = ["demo"]

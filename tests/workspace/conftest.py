from support.sandbox import machine, path_without_bubblewrap  # noqa: F401

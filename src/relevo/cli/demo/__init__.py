"""What `relevo demo` runs on: a small bundled project, and a model whose replies are scripted."""

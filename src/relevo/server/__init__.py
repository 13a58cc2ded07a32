"""REST, WebSocket and the dashboard, over the Python API."""

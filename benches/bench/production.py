"""A usual production route, in Tidegate and in nginx: TLS, HTTP/2, an allow list, a header edit and the access log."""

from .harness import Document

ALLOWED = ["10.0.0.0/8", "192.168.0.0/16", "127.0.0.0/8"]
HEADER = {"name": "X-Frame-Options", "value": "DENY"}

SETTINGS = 'logging.enable-request-log: "true"\n'


def plugin(name: str, config: Document) -> Document:
    spec = {"type": name, "config": config}
    return {"apiVersion": "tidegate.dev/v1", "kind": "Plugin", "metadata": {"name": name}, "spec": spec}


PLUGINS = [plugin("source-ranges", {"allow": ALLOWED}), plugin("headers", {"response": {"set": [HEADER]}})]
# The same as the scaler sends it to the gateway.
FILTERS: list[Document] = [
    {"Sources": {"allow": ALLOWED, "deny": []}},
    {"ResponseHeaders": {"remove": [], "set": [list(HEADER.values())], "add": []}},
]

# The fields of Tidegate's access log.
NGINX_LOG_FORMAT = """
  log_format fields '$time_iso8601 INFO request id="$request_id" client=$remote_addr method="$request_method" '
    'scheme="$scheme" host="$host" path="$uri" protocol=$server_protocol user_agent="$http_user_agent" status=$status '
    'bytes=$body_bytes_sent seconds=$request_time lane="direct" namespace="default" service="app" '
    'revision="$upstream_addr"';
"""
NGINX_SERVER = f"""
    {" ".join(f"allow {network};" for network in ALLOWED)} deny all;
    add_header {HEADER["name"]} {HEADER["value"]} always; access_log access.log fields;
"""

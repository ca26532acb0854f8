"""The other proxies' configurations. Each has one worker and no logs, and keeps its connections to the apps.

They only forward, with their default buffers. Envoy's statistics and request ids are off, and nginx does not spool
bodies to disk.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import production
from .harness import NGINX_COMMON, Document


@dataclass(frozen=True)
class PeerConfig:
    folder: Path
    # By listener: http, tls and grpc.
    ports: dict[str, int]
    # The apps' addresses. The first two share the requests 90/10.
    main: str
    canary: str
    grpc: str
    # A folder with tls.crt, tls.key, and both in tls.pem.
    keys: Path
    # Only nginx has a configuration for this.
    is_production: bool = False


def nginx_upstream(main: str, canary: str) -> str:
    return f"upstream app {{ server {main} weight=9; server {canary}; keepalive 2048; keepalive_requests 100000000; }}"


# Bodies are streamed, as the others do, and not spooled to disk.
NGINX_FORWARD = """
    location / {
      proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_set_header Host $http_host;
      client_max_body_size 0; proxy_request_buffering off; proxy_max_temp_file_size 0;
    }
"""


def nginx(config: PeerConfig) -> list[str]:
    (config.folder / "nginx.conf").write_text(f"""
daemon off; master_process off; pid nginx.pid; events {{ worker_connections 8192; }}
http {{
  {NGINX_COMMON}
  {production.NGINX_LOG_FORMAT}
  {nginx_upstream(config.main, config.canary)}
  upstream grpc {{ server {config.grpc}; keepalive 2048; keepalive_requests 100000000; }}
  server {{
    listen 127.0.0.1:{config.ports["http"]} backlog=4096;
    listen 127.0.0.1:{config.ports["tls"]} ssl http2;
    ssl_protocols TLSv1.3; ssl_certificate {config.keys}/tls.crt; ssl_certificate_key {config.keys}/tls.key;
    {production.NGINX_SERVER if config.is_production else ""}
    {NGINX_FORWARD}
  }}
  server {{ listen 127.0.0.1:{config.ports["grpc"]} http2; location / {{ grpc_pass grpc://grpc; }} }}
}}
""")
    return ["nginx", "-p", str(config.folder), "-e", "stderr", "-c", "nginx.conf"]


def haproxy(config: PeerConfig) -> list[str]:
    (config.folder / "haproxy.cfg").write_text(f"""
global
  nbthread 1
  maxconn 4000
defaults
  mode http
  http-reuse always
  timeout connect 5s
  timeout client 75s
  timeout server 300s
listen app
  bind 127.0.0.1:{config.ports["http"]}
  bind 127.0.0.1:{config.ports["tls"]} ssl crt {config.keys}/tls.pem alpn h2
  balance roundrobin
  server main {config.main} weight 9
  server canary {config.canary} weight 1
listen grpc
  bind 127.0.0.1:{config.ports["grpc"]} proto h2
  server grpc {config.grpc} proto h2
""")
    return ["haproxy", "-db", "-f", "haproxy.cfg"]


def traefik(config: PeerConfig) -> list[str]:
    def router(listener: str, service: str) -> Document:
        return {"entryPoints": [listener], "rule": "PathPrefix(`/`)", "service": service}

    split = [{"url": f"http://{config.main}", "weight": 9}, {"url": f"http://{config.canary}", "weight": 1}]
    certificate = {"certFile": f"{config.keys}/tls.crt", "keyFile": f"{config.keys}/tls.key"}
    routes = {
        "http": {
            "routers": {
                "http": router("http", "app"),
                "tls": router("tls", "app") | {"tls": {"options": "default"}},
                "grpc": router("grpc", "grpc"),
            },
            "services": {
                "app": {"loadBalancer": {"servers": split}},
                "grpc": {"loadBalancer": {"servers": [{"url": f"h2c://{config.grpc}"}]}},
            },
        },
        "tls": {"stores": {"default": {"defaultCertificate": certificate}}},
    }
    (config.folder / "traefik-routes.yaml").write_text(json.dumps(routes))
    return [
        "traefik",
        "--global.checkNewVersion=false",
        "--global.sendAnonymousUsage=false",
        "--providers.file.filename=traefik-routes.yaml",
        "--providers.file.watch=false",
        "--serversTransport.maxIdleConnsPerHost=2048",
        *(f"--entryPoints.{name}.address=127.0.0.1:{port}" for name, port in config.ports.items()),
    ]


def envoy(config: PeerConfig) -> list[str]:
    def typed(kind: str, **fields: object) -> Document:
        return {"@type": f"type.googleapis.com/envoy.extensions.{kind}", **fields}

    def address(text: str) -> Document:
        ip, port = text.split(":")
        return {"socket_address": {"address": ip, "port_value": int(port)}}

    def listener(name: str, cluster: str, **chain: object) -> Document:
        routes = [{"match": {"prefix": "/"}, "route": {"cluster": cluster}}]
        router = typed("filters.http.router.v3.Router", dynamic_stats=False, suppress_envoy_headers=True)
        manager = typed(
            "filters.network.http_connection_manager.v3.HttpConnectionManager",
            stat_prefix=name,
            generate_request_id=False,
            route_config={"virtual_hosts": [{"name": "any", "domains": ["*"], "routes": routes}]},
            http_filters=[{"name": "router", "typed_config": router}],
        )
        chains = [{"filters": [{"name": "http", "typed_config": manager}], **chain}]
        return {"name": name, "address": address(f"127.0.0.1:{config.ports[name]}"), "filter_chains": chains}

    def cluster(name: str, weights: dict[str, int], **fields: object) -> Document:
        apps = [{"endpoint": {"address": address(app)}, "load_balancing_weight": n} for app, n in weights.items()]
        return {
            "name": name,
            "load_assignment": {"cluster_name": name, "endpoints": [{"lb_endpoints": apps}]},
            "circuit_breakers": {"thresholds": [{"max_connections": 8192, "max_pending_requests": 8192}]},
            **fields,
        }

    files = {
        "certificate_chain": {"filename": f"{config.keys}/tls.crt"},
        "private_key": {"filename": f"{config.keys}/tls.key"},
    }
    tls = typed(
        "transport_sockets.tls.v3.DownstreamTlsContext",
        common_tls_context={"alpn_protocols": ["h2"], "tls_certificates": [files]},
    )
    h2c = typed("upstreams.http.v3.HttpProtocolOptions", explicit_http_config={"http2_protocol_options": {}})
    h2c_options = {"envoy.extensions.upstreams.http.v3.HttpProtocolOptions": h2c}
    resources = {
        "listeners": [
            listener("http", "app"),
            listener("tls", "app", transport_socket={"name": "tls", "typed_config": tls}),
            listener("grpc", "grpc"),
        ],
        "clusters": [
            cluster("app", {config.main: 9, config.canary: 1}),
            cluster("grpc", {config.grpc: 1}, typed_extension_protocol_options=h2c_options),
        ],
    }
    bootstrap = {"stats_config": {"stats_matcher": {"reject_all": True}}, "static_resources": resources}
    (config.folder / "envoy.json").write_text(json.dumps(bootstrap))
    return ["envoy", "-c", "envoy.json", "--concurrency", "1", "--disable-hot-restart", "--log-level", "error"]


@dataclass(frozen=True)
class Peer:
    title: str
    version_argument: str
    # Writes its files, and returns its command.
    configure: Callable[[PeerConfig], list[str]]


# By program.
PEERS = {
    "nginx": Peer("nginx", "-v", nginx),
    "haproxy": Peer("HAProxy", "-v", haproxy),
    "traefik": Peer("Traefik", "version", traefik),
    "envoy": Peer("Envoy", "--version", envoy),
}

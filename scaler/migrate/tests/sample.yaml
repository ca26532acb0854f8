# One of everything that is converted. The tests damage it in every way.
apiVersion: v1
kind: ConfigMap
metadata: {name: ingress-nginx-controller, namespace: ingress-nginx}
data:
  whitelist-source-range: 192.0.2.0/24
  global-auth-url: http://auth.example.com/verify
  use-gzip: "true"
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: wiki, namespace: team}
spec:
  hostnames: [wiki.example.com]
  rules:
    - backendRefs: [{name: wiki, port: 80}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {name: staff, namespace: team}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: wiki}]
  extAuth:
    headersToExtAuth: [cookie]
    http:
      backendRefs: [{name: auth, namespace: sso, port: 80}]
      headersToBackend: [Remote-User]
  jwt:
    providers: [{name: id, issuer: "https://id.example.com", claimToHeaders: [{claim: sub, header: X-User}]}]
  authorization:
    rules: [{action: Allow, principal: {clientCIDRs: [10.0.0.0/8]}}]
---
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: edge, namespace: istio-system}
spec:
  selector: {istio: ingressgateway}
  servers:
    - {port: {number: 80, protocol: HTTP}, hosts: ["*"], tls: {httpsRedirect: true}}
    - {port: {number: 443, protocol: HTTPS}, hosts: ["shop/*.example.com"], tls: {mode: SIMPLE, credentialName: wild}}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: shop, namespace: shop}
spec:
  hosts: [shop.example.com]
  gateways: [istio-system/edge]
  http:
    - match: [{uri: {prefix: /api/}, headers: {x-beta: {prefix: "yes"}}}]
      rewrite: {uri: /}
      route:
        - {destination: {host: api.back.svc.cluster.local, port: {number: 80}}, weight: 90}
        - {destination: {host: next}, weight: 10}
      corsPolicy: {allowOrigins: [{exact: "https://example.com"}], maxAge: 1h}
      retries: {attempts: 2, perTryTimeout: 0.5s}
---
apiVersion: security.istio.io/v1
kind: RequestAuthentication
metadata: {name: tokens, namespace: istio-system}
spec:
  selector: {matchLabels: {istio: ingressgateway}}
  jwtRules: [{issuer: "https://id.example.com", jwksUri: "https://id.example.com/keys"}]
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: callers, namespace: istio-system}
spec:
  selector: {matchLabels: {istio: ingressgateway}}
  rules:
    - from: [{source: {requestPrincipals: ["*"]}}, {source: {ipBlocks: [10.0.0.0/8]}}]
      to: [{operation: {hosts: [shop.example.com]}}]

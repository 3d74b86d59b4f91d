"""Seeded configurations of Traefik: one set of flags, and many ports that each have a route."""

import random

from lab.ingress import named

_CRD, _GATEWAY = "--providers.kubernetescrd", "--providers.kubernetesgateway"
_OWN, _STANDARD = "traefik.io/v1alpha1", "gateway.networking.k8s.io/v1"
_FLAGS = (
    f"{_CRD}.allowCrossNamespace=true",
    f"{_CRD}.allowExternalNameServices=true",
    f"{_CRD}.labelSelector=door=main",
    f"{_CRD}.namespaces=lab,edge",
    f"{_CRD}.ingressClass=outer",
    f"{_GATEWAY}.namespaces=lab,edge",
    f"{_GATEWAY}.labelSelector=door!=spare",
)
PORTS = 20


class Made:
    """Each port has its own objects. Every backend is the one server at `backend`."""

    def __init__(self, seed, backend):
        self._draw, self._backend, self.objects = random.Random(seed), backend, []
        self.flags = [_CRD, _GATEWAY, *(each for each in _FLAGS if self._draw.random() < 0.35)]
        self.flags += self._rarely([f"{_GATEWAY}.experimentalChannel"], [])
        self.ports = range(20000 + PORTS * seed, 20000 + PORTS * (seed + 1))
        for port in self.ports:
            self.flags.append(f"--entryPoints.{self._rarely('p', 'P')}{port}.address=:{port}")
            self._draw.choice([self._own_route, self._own_route, self._gateway_route])(port)

    @property
    def controller(self):
        container = {"name": "main", "image": "traefik:v3.7.1", "args": self.flags}
        template = {"metadata": {"labels": {"app": "door"}}, "spec": {"containers": [container]}}
        ports = [{"name": f"p{port}", "port": port} for port in self.ports]
        spec = {"type": "LoadBalancer", "selector": {"app": "door"}, "ports": ports}
        return [
            {**named("apps/v1", "Deployment", "edge", "door"), "spec": {"template": template}},
            {**named("v1", "Service", "edge", "door"), "spec": spec},
        ]

    def _rarely(self, usual, *others, share=0.1):
        return self._draw.choice(others) if self._draw.random() < share else usual

    def _add(self, version, kind, namespace, port, labels=None, **body):
        made = {**named(version, kind, namespace, f"p{port}"), **body}
        made["metadata"]["labels"] = labels or {"door": self._rarely("main", "spare")}
        self.objects.append(made)

    def _service(self, port, home):
        namespace, (address, target) = self._rarely(home, "lab", "far"), self._backend
        spec = {"clusterIP": "None", "ports": [{"name": "ssh", "port": target}]}
        outside = {"type": "ExternalName", "externalName": address, "ports": spec["ports"]}
        if self._rarely(True, False, share=0.04):
            self._add("v1", "Service", namespace, port, spec=self._rarely(spec, outside))
        ready = self._rarely({"ready": True}, {"ready": False}, {})
        self._add(
            "discovery.k8s.io/v1",
            "EndpointSlice",
            namespace,
            port,
            {"kubernetes.io/service-name": f"p{port}"},
            addressType="IPv4",
            ports=[{"name": "ssh", "port": target}],
            endpoints=[{"addresses": [address], "conditions": ready}],
        )
        return {
            "name": f"p{port}",
            "namespace": namespace,
            "port": self._rarely(target, 23, share=0.04),
        }

    def _own_route(self, port):
        home = self._rarely("lab", "far")
        backend = self._service(port, home)
        backend["port"] = self._rarely(backend["port"], "ssh", str(backend["port"]))
        backend |= self._rarely({}, {"proxyProtocol": {"version": 2}}, {"tls": True})
        others = (
            "HostSNI(`a.test`)",
            "Host(`*`)",
            "HostSNI(*)",
            'HostSNI("*")',
            "ClientIP(`0.0.0.0/0`)",
        )
        rule = {"match": self._rarely("HostSNI(`*`)", *others), "services": [backend]}
        if self._draw.random() < 0.3:
            place = self._rarely(home, "edge", "far", share=0.3)
            names = (
                {"name": f"p{port}", "namespace": place},
                {"name": f"{place}-p{port}@kubernetescrd"},
            )
            rule["middlewares"] = [self._rarely(*names, {"name": "gone"}, share=0.4)]
            self._add(_OWN, "MiddlewareTCP", place, port, spec={"inFlightConn": {"amount": 50}})
        if self._draw.random() < 0.3:
            backend["serversTransport"] = self._rarely(f"p{port}", "gone", share=0.2)
            spec = self._rarely({"dialTimeout": "5s"}, {"proxyProtocol": {"version": 1}}, share=0.3)
            self._add(_OWN, "ServersTransportTCP", home, port, spec=spec)
        spec = {"entryPoints": [f"{self._rarely('p', 'P')}{port}"], "routes": [rule]}
        usual = "outer" if any("ingressClass" in each for each in self.flags) else ""
        spec |= self._rarely({}, {"tls": {"passthrough": True}}, share=0.04)
        if its_class := self._rarely(usual, "traefik", "other"):
            spec["ingressClassName"] = its_class
        self._add(_OWN, "IngressRouteTCP", home, port, spec=spec)

    def _gateway_route(self, port):
        home, front = self._rarely("lab", "far"), self._rarely("edge", "far")
        self._add(
            _STANDARD,
            "GatewayClass",
            "",
            port,
            spec={"controllerName": "traefik.io/gateway-controller"},
        )
        listener = {"name": "ssh", "port": port, "protocol": self._rarely("TCP", "HTTP", "UDP")}
        listener["allowedRoutes"] = {"namespaces": {"from": self._rarely("All", "Same")}}
        spec = {"gatewayClassName": f"p{port}", "listeners": [listener]}
        self._add(_STANDARD, "Gateway", front, port, spec=spec)
        parent = {
            "group": _STANDARD[:-3],
            "kind": "Gateway",
            "name": f"p{port}",
            "namespace": front,
        }
        parent |= self._rarely({}, {"sectionName": "ssh"}, {"sectionName": "web"}, share=0.3)
        backend = {"group": "", "kind": "Service", **self._service(port, home)}
        backend |= self._rarely({}, {"weight": 0}, {"weight": 5})
        spec = {"parentRefs": [parent], "rules": [{"backendRefs": [backend]}]}
        self._add(_STANDARD, "TCPRoute", home, port, spec=spec)
        if self._draw.random() < 0.5:
            origin = {"group": parent["group"], "kind": "TCPRoute", "namespace": home}
            spec = {"from": [origin], "to": [{"group": "", "kind": "Service"}]}
            self._add(_STANDARD, "ReferenceGrant", backend["namespace"], port, spec=spec)

"""Tries the container runtime's socket."""

import socket

USUAL_SOCKETS = (
    "/run/containerd/containerd.sock",
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/run/crio/crio.sock",
    "/run/cri-dockerd.sock",
    "/run/docker.sock",
)
# A gRPC server answers HTTP/2's greeting at once.
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
_SECONDS = 3


def why_no_answer(path: str) -> str:
    try:
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(_SECONDS)
            link.connect(path)
            link.sendall(_GREETING)
            return "" if link.recv(1) else "it closes the connection"
    except socket.timeout:
        return "no answer in {} s".format(_SECONDS)
    except OSError as error:
        return str(error.strerror or error).lower()

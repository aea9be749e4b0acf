"""`jaxlogit fit` as one process of a job on several machines."""

import os
import socket
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import jax

from jaxlogit.data.peers import Gather, Peers
from jaxlogit.engine.sources.cluster import job_gather
from jaxlogit.options import check_number
from jaxlogit.text import printable

# With JAX's own, the peers of a dead process wait for 100 seconds.
_TIMEOUTS: dict[str, Any] = {"heartbeat_timeout_seconds": 10, "shutdown_timeout_seconds": 10}
_LOST_PEER = 1  # the exit status


@dataclass(frozen=True)
class Cluster:
    """The flags that make this process one of a job on several machines."""

    coordinator: str | None = None
    processes: int | None = None
    process_id: int | None = None
    distributed: bool = False

    @property
    def is_distributed(self) -> bool:
        return self != Cluster()

    @contextmanager
    def joined(self) -> Iterator[Gather | None]:
        """Join the job, and give its `gather` function; or None if there is no job."""
        if not self.is_distributed:
            yield None
            return
        with _without_standard_output(), warnings.catch_warnings():
            self._initialize()
            if jax.process_index() > 0:
                warnings.simplefilter("ignore")
            try:
                yield job_gather()
            except ConnectionError as error:
                # An ordinary exit would wait for the lost process, and then abort.
                print("Error:", printable(str(error)), file=sys.stderr, flush=True)
                os._exit(_LOST_PEER)
            jax.distributed.shutdown()

    def _initialize(self) -> None:
        host = None if self == Cluster(distributed=True) else self._host()
        jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
        if host is None:
            try:
                jax.distributed.initialize(**_TIMEOUTS)
            except ValueError as error:
                raise ValueError(
                    f"--distributed found no Slurm, Open MPI or Kubernetes job ({error}) "
                    "Give --coordinator, --processes and --process-id."
                ) from error
            return
        own_address = self._own_address(host)
        jax.distributed.initialize(
            self.coordinator,
            self.processes,
            self.process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=self.coordinator,
            **_TIMEOUTS,
        )
        _bind_collectives(own_address)

    def _host(self) -> tuple[str, int]:
        if self.coordinator is None or self.processes is None or self.process_id is None:
            raise ValueError(
                "Give all of --coordinator, --processes and --process-id, or --distributed alone."
            )
        check_number("--processes", self.processes, least=1, whole=True)
        check_number("--process-id", self.process_id, most=self.processes - 1, whole=True)
        name, _, port = self.coordinator.rpartition(":")
        if not (name and port.isdecimal() and 0 < int(port) < 2**16):
            raise ValueError(f"--coordinator must be HOST:PORT, not {self.coordinator!r}.")
        return name.strip("[]"), int(port)

    def _own_address(self, host: tuple[str, int]) -> str:
        """This machine's address on the coordinator's network. Finding it sends nothing."""
        try:
            family, kind, _, _, address = socket.getaddrinfo(*host, type=socket.SOCK_DGRAM)[0]
            if self.process_id == 0:  # JAX crashes where it cannot listen
                socket.create_server(address, family=family).close()
            with socket.socket(family, kind) as route:
                route.connect(address)
                return route.getsockname()[0]
        except OSError as error:
            raise ValueError(
                f"--coordinator {self.coordinator} cannot be used: {error.strerror}. "
                "Give the address of process 0's machine, and a free port."
            ) from error


def files_of_this_process(files: list[str], peers: Peers) -> list[str]:
    """Return this process's consecutive share of the files. Each gets about as many bytes."""
    sizes = list(map(os.path.getsize, files))
    listings = peers.share([list(map(os.path.basename, files)), sizes])
    if any(listing != listings[0] for listing in listings):
        raise ValueError(
            "The processes see different files, so they cannot divide them. Put the files in a "
            "folder that all share, or call jl.fit in each process on its own files."
        )
    count, total = len(listings), sum(sizes) + 1
    return [
        file
        for file, size, end in zip(files, sizes, accumulate(sizes), strict=True)
        if (end - size // 2) * count // total == jax.process_index()
    ]


def _bind_collectives(address: str) -> None:
    """Make Gloo listen on this address alone. JAX has no setting for it."""
    from jax._src import distributed, xla_bridge
    from jaxlib._jax import make_gloo_tcp_collectives

    gloo = make_gloo_tcp_collectives(distributed.global_state.client, hostname=address)
    xla_bridge.register_backend_factory(
        "cpu", lambda: xla_bridge.make_cpu_client(gloo), fail_quietly=False
    )


@contextmanager
def _without_standard_output() -> Iterator[None]:
    """Discard what is written to standard output, where Gloo announces its connections."""
    sys.stdout.flush()
    kept = os.dup(1)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    try:
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)

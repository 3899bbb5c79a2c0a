"""How to build and start one C program under Swath and under each peer."""

import functools
import os
import shlex
import signal
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("SWATH_PEERS", Path.home() / ".cache/swath-peers"))
LOOPBACK = {"FI_TCP_IFACE": "lo", "UCX_NET_DEVICES": "lo", "UCX_WARN_UNUSED_ENV_VARS": "n"}


@dataclass(frozen=True)
class Library:
    name: str
    compiler: str  # a command, in which {} stands for the source and the output
    launcher: str  # a command, to which `-n RANKS PROGRAM` is added
    env: dict[str, str]
    bind: str = ""  # flags that pin one rank to each core

    def run(self, command: list[str], ranks: int, limit: float) -> tuple[int | None, str]:
        """The exit status, or None past the time limit, and all that the job printed."""
        bind = self.bind if ranks <= len(os.sched_getaffinity(0)) else ""
        ranks += "SPARE_RANK" in self.env
        launch = [*shlex.split(f"{self.launcher} {bind} -n {ranks}"), *command]
        job = subprocess.Popen(
            launch, env=os.environ | self.env, text=True, errors="replace", start_new_session=True,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        )
        try:
            printed = job.communicate(timeout=limit)[0]
        except subprocess.TimeoutExpired:
            job.terminate()  # lets the launcher end its ranks
            try:
                job.wait(3)
            except subprocess.TimeoutExpired:
                os.killpg(job.pid, signal.SIGKILL)
            return None, ""
        return job.returncode, printed


def compiler_of(peer: str) -> str:
    """Swath, MPICH and Intel MPI all run the binary that is made with MPICH's header."""
    prefix = shlex.quote(str(PEERS / peer))
    return f"cc {{}} -I{prefix}/include -L{prefix}/lib -Wl,-rpath-link,{prefix}/lib -lmpi"


def installed(name: str, prefix: Path, compiler: str, flags: str, env: dict[str, str], bind: str = "") -> Library:
    """A library that runs on this host, on loopback only."""
    paths = {"LD_LIBRARY_PATH": f"{prefix}/lib", "PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    return Library(name, compiler, f"{shlex.quote(f'{prefix}/bin/mpiexec')} {flags}", LOOPBACK | env | paths, bind)


def swath(prefix: Path, link: str, beside_site: bool = False) -> Library:
    prefix = prefix.resolve()
    if link == "mixed":
        # Hydra takes the two addresses for two hosts. The spare rank is alone on the second.
        hydra = shlex.quote(f"{PEERS}/mpich/bin/mpiexec") + " -launcher fork -hosts 127.0.0.1:2,127.0.0.2:1"
        over_tcp = swath(prefix, "tcp")
        env = over_tcp.env | {"SWATH_TRANSPORT": "auto", "SWATH_DEVICE": "lo", "SPARE_RANK": "1"}
        return replace(over_tcp, launcher=hydra, env=env, bind="-bind-to core")
    env = {"SWATH_TRANSPORT": "ofi", "FI_PROVIDER": "tcp"} if link == "tcp" else {}
    if beside_site:
        return installed("swath", prefix, shlex.quote(f"{prefix}/bin/mpicc") + " {}", "", env)
    # The same libfabric as MPICH, so that the tcp rows compare the layers above it.
    env["SWATH_LIBFABRIC"] = f"{PEERS}/mpich/lib/libfabric.so.1"
    return installed("swath", prefix, compiler_of("mpich"), "", env)


def site(mpicc: str, launcher: str) -> Library:
    """The user's own library, with the settings that they give it."""
    return Library("site", mpicc + " {}", launcher, {})


def peers(link: str) -> list[Library]:
    def openmpi(name: str, mca: str, env: dict[str, str]) -> Library:
        flags = f"--allow-run-as-root --oversubscribe {mca}"
        return installed(name, PEERS / "openmpi", compiler_of("openmpi"), flags, env, "--bind-to core")

    def hydra(name: str, env: dict[str, str], bind: str) -> Library:
        return installed(name, PEERS / name, compiler_of("mpich"), "-hosts 127.0.0.1", env, bind)

    ucx = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any"
    intel = {"I_MPI_ROOT": str(PEERS / "intel"), "FI_PROVIDER_PATH": str(PEERS / "intel/lib"), "FI_PROVIDER": "tcp"}
    if link == "tcp":
        return [
            openmpi("openmpi", "--mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo", {}),
            openmpi("ompi+ucx", ucx, {"UCX_TLS": "self,tcp"}),
            hydra("mpich", {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "MPIR_CVAR_NOLOCAL": "1"}, "-bind-to core"),
            hydra("intel", intel | {"I_MPI_FABRICS": "ofi"}, ""),
        ]
    return [
        openmpi("openmpi", "--mca pml ob1 --mca btl self,sm", {}),
        openmpi("ompi+ucx", ucx, {"UCX_TLS": "self,sm"}),
        hydra("mpich", {"MPIR_CVAR_CH4_NETMOD": "ucx", "UCX_TLS": "self,sm"}, "-bind-to core"),
        hydra("intel", intel | {"I_MPI_FABRICS": "shm"}, ""),
    ]


def mpich_abi_peers() -> list[Library]:
    """The peers that can run the binaries that Swath runs, on shared memory."""
    return [peer for peer in peers("shm") if peer.compiler == compiler_of("mpich")]


@functools.cache
def build(source: Path, compiler: str, folder: Path) -> str:
    """Compiles `source` once for each compiler."""
    binary = f"{tempfile.mkdtemp(dir=folder)}/{source.stem}"
    arguments = shlex.join(["-O2", "-pthread", str(source), "-o", binary])
    subprocess.run(shlex.split(compiler.replace("{}", arguments)), check=True)
    return binary

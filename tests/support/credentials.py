"""Makes keys and certificates with the commands that a site would use."""

from pathlib import Path

from tests.support.system import sh

_NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"


def ssh_key(path: Path, options="-t ed25519") -> str:
    """Returns the public half."""
    sh(f"ssh-keygen -q {options} -N '' -C test -f {path}")
    return Path(f"{path}.pub").read_text().strip()


def certificate(directory: Path, name, signer=None, options="", subject=None):
    """Writes NAME.pem and NAME.key. Without a signer, it is an authority."""
    signing = f"-CA {signer}.pem -CAkey {signer}.key -addext basicConstraints=CA:FALSE" if signer else ""
    files = f"-keyout {name}.key -out {name}.pem"
    sh(f"cd {directory} && openssl req -x509 {_NEW_KEY} -subj '{subject or f'/CN={name}'}' {files} {signing} {options}")


def api_certificates(directory: Path, address: str):
    """Makes the authority `site`, the gateway's certificate, and those of good and bad clients."""
    certificate(directory, "site", options="-addext keyUsage=keyCertSign,cRLSign")
    certificate(directory, "elsewhere")
    certificate(directory, "gateway", "site", f"-addext subjectAltName=IP:{address}")
    for name in "automation", "dashboard", "stranger":
        certificate(directory, name, "site")
    certificate(directory, "forged", "elsewhere", subject="/CN=automation")
    past = "-not_before 20200101000000Z -not_after 20200102000000Z"
    certificate(directory, "expired", "site", past, subject="/CN=automation")

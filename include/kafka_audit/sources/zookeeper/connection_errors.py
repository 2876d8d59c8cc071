"""Explains why a ZooKeeper server did not open a session."""

import socket
import ssl
from typing import NamedTuple

from kazoo.exceptions import AuthFailedError, SASLException, SessionClosedRequireSaslError
from kazoo.handlers.threading import KazooTimeoutError

from kafka_audit.config.security import Security
from kafka_audit.sources.zookeeper.transport import LoginLoopError

# OpenSSL's codes, for a name and for an address.
_HOST_NAME_MISMATCHES = (62, 64)
_LOGIN_ERRORS = (AuthFailedError, SASLException, SessionClosedRequireSaslError)


class ConnectionFailure(NamedTuple):
    """`cause` completes "ZooKeeper at HOST ..."."""

    cause: str
    # Whether a retry within seconds can succeed, as after a leader election.
    is_transient: bool = False


def diagnose_connection_error(failure: BaseException | None, security: Security) -> ConnectionFailure:
    chain = []
    while failure:
        chain.append(failure)
        failure = failure.__cause__ or failure.__context__
    if security.auth in ("sasl", "kerberos") and any(isinstance(error, _LOGIN_ERRORS) for error in chain):
        return ConnectionFailure(_describe_login_failure(chain[-1], security))
    for error in chain:
        if diagnosis := _classify_error(error):
            return diagnosis
    tls_cause = "wants a client certificate" if security.uses_tls else "expects TLS"
    return ConnectionFailure(
        f"hung up before opening a session; it is read-only or has no quorum, {tls_cause}, "
        "has too many connections from this host, or is not ZooKeeper",
        is_transient=True,
    )


def _classify_error(error: BaseException) -> ConnectionFailure | None:
    match error:
        case AuthFailedError():
            return ConnectionFailure("does not accept this kind of login; check `auth`")
        case LoginLoopError():
            return ConnectionFailure(
                "does not complete a SASL login; check that it offers one, and the password"
            )
        case SessionClosedRequireSaslError():
            return ConnectionFailure("requires a login; set `auth` to sasl or kerberos")
        case ssl.SSLCertVerificationError() if error.verify_code in _HOST_NAME_MISMATCHES:
            return ConnectionFailure(
                "has a certificate for another host name; connect by a name in the certificate"
            )
        case ssl.SSLCertVerificationError():
            return ConnectionFailure(
                f"has a certificate that is not trusted ({error.verify_message}); check `tls_ca`"
            )
        case ssl.SSLError() if "CERTIFICATE" in str(error) or "UNKNOWN_CA" in str(error):
            return ConnectionFailure(
                "wants a client certificate that it trusts; check `tls_cert` and `tls_key`"
            )
        case ssl.SSLError():
            return ConnectionFailure("failed the TLS handshake; check that this is its secureClientPort")
        case socket.gaierror():
            return ConnectionFailure("has a name that does not resolve; check the address")
        case ConnectionRefusedError():
            return ConnectionFailure("refused the connection; check the address, and that the server is up")
        case TimeoutError() | KazooTimeoutError():
            return ConnectionFailure(
                "did not answer; check the address, the firewall and the server's load", True
            )
        case OSError() if not isinstance(error, ConnectionError):
            return ConnectionFailure(
                f"cannot be reached ({error.strerror}); check the address and the network"
            )
    return None


def _describe_login_failure(root: BaseException, security: Security) -> str:
    if security.auth != "kerberos":
        return f"rejected the {security.auth} login of {security.username!r}; check the username and password"
    # pykerberos raises GSSError((major text, code), (minor text, code)).
    details = [argument[0] for argument in root.args if isinstance(argument, tuple)]
    detail = f" ({details[-1]})" if details else ""
    return f"could not be logged in to with Kerberos{detail}; check the ticket and `kerberos_service`"

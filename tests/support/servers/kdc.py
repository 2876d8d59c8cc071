"""An MIT Kerberos KDC on loopback, with a realm of its own."""

import os
import shutil
import subprocess
from contextlib import contextmanager

from kafka_audit.runtime.child_process import start_child_process
from tests.support.lab.ports import HOST, find_free_port, is_listening
from tests.support.lab.waiting import wait_until

REALM = "AUDIT.TEST"

_CONFIG = """
[libdefaults]
  default_realm = {realm}
  dns_lookup_kdc = false
  dns_lookup_realm = false
  dns_canonicalize_hostname = false
  qualify_shortname = ""
  rdns = false
  udp_preference_limit = 1
[realms]
  {realm} = {{
    kdc = {address}
    kdc_listen = {address}
    kdc_tcp_listen = {address}
    database_name = {directory}/principals
    key_stash_file = {directory}/stash
  }}
"""


class Kdc:
    def __init__(self, directory):
        self.directory = directory
        self.port = find_free_port()
        self.config = directory / "krb5.conf"
        self.config.write_text(
            _CONFIG.format(realm=REALM, address=f"{HOST}:{self.port}", directory=directory)
        )
        self.environment = os.environ | dict.fromkeys(["KRB5_CONFIG", "KRB5_KDC_PROFILE"], str(self.config))

    def create_keytab(self, principal):
        """Create `principal`, and return the path of its keytab."""
        path = self.directory / f"{principal.replace('/', '_')}.keytab"
        self.run("kadmin.local", "addprinc", "-randkey", principal)
        self.run("kadmin.local", "ktadd", "-k", path, principal)
        return path

    def run(self, program, *arguments):
        subprocess.run(
            [_find_program(program), *arguments], env=self.environment, check=True, capture_output=True
        )


@contextmanager
def run_kdc(directory):
    kdc = Kdc(directory)
    kdc.run("kdb5_util", "create", "-s", "-P", "master-key")
    with start_child_process([_find_program("krb5kdc"), "-n"], env=kdc.environment):
        wait_until(lambda: is_listening(kdc.port), "the KDC")
        yield kdc


def _find_program(program):
    path = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")
    assert path, f"{program} is missing; install krb5-kdc and krb5-admin-server"
    return path

"""Znodes under a chroot of their own."""

import json
from uuid import uuid4

from kazoo.client import KazooClient
from kazoo.protocol.serialization import Create, SetData
from kazoo.security import ACL, ANYONE_ID_UNSAFE, OPEN_ACL_UNSAFE, Permissions

_EPHEMERAL = 1
_UNREADABLE = [ACL(Permissions.ALL & ~Permissions.READ, ANYONE_ID_UNSAFE)]


class Sessions:
    """ZooKeeper sessions by name. Trees share them, so hundreds of trees need only a few."""

    def __init__(self, address):
        self.address = address
        self._clients = {}

    def __getitem__(self, name):
        if name not in self._clients:
            self._clients[name] = KazooClient(self.address, timeout=60)
            self._clients[name].start(60)
        return self._clients[name]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for client in self._clients.values():
            client.stop()
            client.close()


def encode(data):
    """Bytes and None stay, text becomes UTF-8, and anything else JSON."""
    if data is None or isinstance(data, bytes):
        return data
    return (data if isinstance(data, str) else json.dumps(data, separators=(",", ":"))).encode()


class Tree:
    """`nodes` holds what was last written to each path."""

    def __init__(self, sessions):
        self.sessions = sessions
        self.chroot = f"/tree-{uuid4().hex[:12]}"
        self.nodes = {}

    @property
    def address(self):
        return self.sessions.address + self.chroot

    def write(self, path, data=None, session=None):
        """Set or create a node. With the name of a `session`, a new node is ephemeral."""
        self.write_all([(path, data)], session)

    def write_all(self, writes, session=None):
        """Write (path, data) pairs in one transaction, creating their parents."""
        # The transaction's own methods refuse null data, which Kafka's containers have.
        transaction = self.sessions[session].transaction()
        add, flags = transaction.operations.append, 0 if session is None else _EPHEMERAL
        for path, data in writes:
            for parent in (path[:end] for end, letter in enumerate(path) if letter == "/"):
                if parent not in self.nodes:
                    add(Create(self.chroot + parent, None, OPEN_ACL_UNSAFE, 0))
                    self.nodes[parent] = None
            if path in self.nodes:
                add(SetData(self.chroot + path, encode(data), -1))
            else:
                add(Create(self.chroot + path, encode(data), OPEN_ACL_UNSAFE, flags))
            self.nodes[path] = data
        _commit(transaction)

    def edit(self, path, **fields):
        """Change some fields of a JSON node. `...` removes one."""
        self.write(path, drop_omitted_fields(self.nodes[path] | fields))

    def delete(self, *paths):
        """Delete what exists of these nodes and their descendants, in one transaction."""
        transaction = self.sessions[None].transaction()
        below = tuple(f"{path}/" for path in paths)
        for path in sorted((p for p in self.nodes if f"{p}/".startswith(below)), reverse=True):
            transaction.delete(self.chroot + path)
            del self.nodes[path]
        _commit(transaction)

    def deny(self, path):
        self.sessions[None].set_acls(self.chroot + path, _UNREADABLE)

    def allow(self, path):
        self.sessions[None].set_acls(self.chroot + path, OPEN_ACL_UNSAFE)


def drop_omitted_fields(fields):
    return {key: value for key, value in fields.items() if value is not ...}


def _commit(transaction):
    results = transaction.commit() if transaction.operations else []
    assert not any(isinstance(result, Exception) for result in results), results

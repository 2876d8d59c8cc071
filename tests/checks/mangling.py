"""Seeded ways to damage each kind of payload."""

import json
from typing import NamedTuple

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from tests.support.builder.tree import encode

_TOPIC_PARTITION = {"topic": "orders", "partition": 0}
_ADDRESS = {"host": "kafka.test", "port": 9092, "jmx_port": -1}
VALID_PAYLOADS = {
    "state": {
        "leader": 1,
        "leader_epoch": 0,
        "controller_epoch": 1,
        "isr": [1, 2],
        "leader_recovery_state": 0,
    },
    "assignment": {
        "version": 3,
        "topic_id": "AAAAAAAAAAAAAAAAAAAAAQ",
        "partitions": {"0": [1, 2]},
        "adding_replicas": {"0": [2]},
        "removing_replicas": {},
    },
    "config": {"version": 1, "config": {"min.insync.replicas": "1"}},
    "user": {"version": 1, "config": {"producer_byte_rate": "1"}},
    "acl": {
        "version": 1,
        "acls": [{"principal": "User:ann", "permissionType": "Allow", "operation": "Read", "host": "*"}],
    },
    "registration": {
        "version": 5,
        **_ADDRESS,
        "endpoints": ["PEERS://kafka.test:9092"],
        "listener_security_protocol_map": {"PEERS": "SSL"},
        "rack": "a",
        "features": {"f": {"min_version": 1, "max_version": 2}},
    },
    "old-registration": {"version": 1, **_ADDRESS},
    "controller": {"version": 2, "brokerid": 1, "timestamp": "1", "kraftControllerEpoch": -1},
    "epoch": 1,
    "identity": {"version": "1", "id": "AAAAAAAAAAAAAAAAAAAAAg"},
    "block": {"version": 1, "broker": 1, "block_start": "0", "block_end": "999"},
    "feature": {"version": 2, "status": 1, "features": {"f": {"max_version_level": 1}}},
    "migration": {
        "version": 0,
        **dict.fromkeys(("kraft_controller_id", "kraft_controller_epoch"), -1),
        **dict.fromkeys(("kraft_metadata_offset", "kraft_metadata_epoch"), -1),
    },
    "reassignment": {"version": 1, "partitions": [_TOPIC_PARTITION | {"replicas": [1, 2]}]},
    "election": {"version": 1, "partitions": [_TOPIC_PARTITION]},
}
# As text, because most of the last row is what only lenient readers take.
_VALUES = (
    *(
        "null",
        "true",
        "0",
        "-1",
        "1.0",
        "1e2",
        "1e999",
        '"1"',
        '""',
        '"x"',
        "[]",
        "{}",
        "[null]",
        '{"x":null}',
    ),
    *(str(number) for number in (2**31 - 1, 2**31, -(2**31), 2**63 - 1, 2**63, 10**40, f'"{2**40}"')),
    *("9" * 1500, '"\\ud800"', '"\\u0000%s"', "[" * 200 + "]" * 200, "[" * 1500 + "]" * 1500),
    *("NaN", "-Infinity", "'x'", "01", "+1", ".5", "x", "1/**/", "[1,]", '"\t"', ""),
)
_PLACEHOLDER = "<hole>"


class Sample(NamedTuple):
    how: str
    data: bytes | None

    def __repr__(self):
        return f"{self.how} {self.data and self.data[:300]!r}"


def _list_json_paths(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from _list_json_paths(value[key], (*path, key))


def _replace_at_path(value, path, text):
    """The JSON of `value`, with `text(the old JSON)` at `path`."""
    root = parent = [json.loads(json.dumps(value))]
    *parents, last = (0, *path)
    for key in parents:
        parent = parent[key]
    old, parent[last] = json.dumps(parent[last]), _PLACEHOLDER
    return json.dumps(root[0]).replace(f'"{_PLACEHOLDER}"', text(old)).encode()


def build_invalid_samples(kind):
    """What no release reads, in any znode that must not be empty."""
    valid = encode(VALID_PAYLOADS[kind])
    invalid_bytes = {"not UTF-8": b"\xff\xc0" + valid, "deep": b'{"a":' * 100_000, "1 MB": b"x" * 1_000_000}
    return [
        Sample(*pair)
        for pair in ({"cut": valid[:-1] or b"-", "a list": b"[%s]" % valid} | invalid_bytes).items()
    ]


def build_edge_case_samples(kind):
    valid = encode(VALID_PAYLOADS[kind])
    others = {"null": None, "empty": b"", "blank": b" ", "as it is": valid, "BOM": b"\xef\xbb\xbf" + valid}
    others |= {"padded": valid + b" " * 1_000_000, "trailing": valid + b"}, or so", "spaced": b"\n" + valid}
    others |= {"UTF-16": valid.decode().encode("utf-16"), "binary tail": valid + b" \xff"}
    return [*build_invalid_samples(kind), *(Sample(*pair) for pair in others.items())]


def _build_mutation_strategy(kind):
    valid, values = VALID_PAYLOADS[kind], st.sampled_from(_VALUES)
    text, json_paths = encode(valid), list(_list_json_paths(valid))
    mutations = {
        "retyped": st.builds(
            lambda at, new: _replace_at_path(valid, at, lambda _: new), st.sampled_from(json_paths), values
        ),
        "random": st.binary(max_size=12),
    }
    if fields := [path for path in json_paths if path and isinstance(path[-1], str)]:
        field = st.sampled_from(fields)
        mutations |= {
            "renamed": field.map(lambda at: text.replace(f'"{at[-1]}":'.encode(), b'"other":')),
            "extended": st.builds(
                lambda at, new: _replace_at_path(valid, at, lambda old: f'{old},"extra":{new}'), field, values
            ),
            "overridden": st.builds(
                lambda at, new: _replace_at_path(valid, at, lambda old: f'{old},"{at[-1]}":{new}'),
                field,
                values,
            ),
            "shadowed": st.builds(
                lambda at, new: _replace_at_path(valid, at, lambda old: f'{new},"{at[-1]}":{old}'),
                field,
                values,
            ),
        }
    return st.one_of(
        mutation.map(lambda data, how=how: Sample(how, data)) for how, mutation in mutations.items()
    )


def generate_mutated_samples(kind, count):
    """Hypothesis only draws them, because one Spark job for each example would take hours."""
    drawn = []

    @seed(kind)
    @settings(
        max_examples=count,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=HealthCheck,
    )
    @given(_build_mutation_strategy(kind))
    def draw(sample):
        drawn.append(sample)

    draw()
    return drawn

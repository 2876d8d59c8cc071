"""Measures a capture's effect on other ZooKeeper clients, and network latency's effect on a capture."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from statistics import quantiles

from kazoo.client import KazooClient

from benchmarks.bench import Bench, run_timed

DELAY_SECONDS = 0.005


def measure_server_load(bench: Bench) -> None:
    command = bench.build_command("snapshot", bench.write_config("burden", {"large": bench.large_tree}))
    idle, busy = (
        _measure_p99_ms(bench, lambda: time.sleep(2)),
        _measure_p99_ms(bench, lambda: [run_timed(command) for _ in range(3)]),
    )
    print(f"| p99 of another client's reads during captures | {busy:.1f} ms | | {idle:.1f} ms when idle |")
    delayed_config = bench.write_config("distant", {"large": f"{_start_delay_proxy(bench.zookeeper)}/large"})
    bench.print_row(
        "`snapshot`, 200,000, 5 ms each way",
        bench.time_command(bench.build_command("snapshot", delayed_config)).seconds,
    )


def _measure_p99_ms(bench: Bench, work: Callable[[], object]) -> float:
    client, latencies = KazooClient(bench.large_tree), []
    client.start()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(work)
        while not future.done():
            start = time.perf_counter()
            client.get("/controller")
            latencies.append(time.perf_counter() - start)
            time.sleep(0.005)
    client.stop()
    future.result()
    return quantiles(latencies, n=100)[-1] * 1000


def _start_delay_proxy(target: str) -> str:
    """Start a proxy that adds latency without limiting throughput. It exits with this process."""
    host, _, port = target.partition(":")
    loop = asyncio.new_event_loop()

    async def forward(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError):
            while data := await source.read(2**20):
                loop.call_later(DELAY_SECONDS, sink.write, data)
        loop.call_later(DELAY_SECONDS, sink.close)

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection(host, int(port))
        await asyncio.gather(forward(reader, to_server), forward(from_server, writer))

    server = loop.run_until_complete(asyncio.start_server(serve, host, 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return f"{host}:{server.sockets[0].getsockname()[1]}"

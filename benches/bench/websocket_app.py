"""An app that switches to WebSocket, reads a burst, sends it back, and then stays silent. It listens on $PORT."""

import asyncio
import os

BURST_BYTES = 256 << 10


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        if b"websocket" in await reader.readuntil(b"\r\n\r\n"):
            writer.write(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
            writer.write(await reader.readexactly(BURST_BYTES))
            await reader.read()
    except asyncio.IncompleteReadError:
        pass  # A readiness probe closes without a request.
    writer.close()


async def main() -> None:
    server = await asyncio.start_server(serve, "127.0.0.1", int(os.environ["PORT"]))
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())

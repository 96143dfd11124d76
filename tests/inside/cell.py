"""Usage: cell.py ADDRESS CODE. Runs a cell as a browser would, and prints what that printed."""

import asyncio
import json
import sys

from tornado.httpclient import AsyncHTTPClient
from tornado.websocket import websocket_connect


async def run_cell(address, code):
    root, query = address.split("/lab")
    assert b"JupyterLab" in (await AsyncHTTPClient().fetch(address, request_timeout=90)).body
    made = await AsyncHTTPClient().fetch(
        f"{root}/api/kernels{query}", method="POST", body="{}", request_timeout=90
    )
    path = f"/api/kernels/{json.loads(made.body)['id']}/channels{query}"
    kernel = await websocket_connect(root.replace("http", "ws") + path, connect_timeout=90)
    header = {"msg_id": "1", "msg_type": "execute_request", "session": "1", "version": "5.3"}
    message = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
    await kernel.write_message(json.dumps(message | {"content": {"code": code, "silent": False}}))
    while (answer := json.loads(await kernel.read_message()))["msg_type"] != "stream":
        assert answer["msg_type"] != "error", answer
    print(answer["content"]["text"], end="")


asyncio.run(run_cell(*sys.argv[1:]))

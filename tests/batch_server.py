"""A ScriptedServer that also has OpenAI's files and batches, as its API reference describes them."""

import json
from email import message_from_bytes
from urllib.parse import parse_qs, urlsplit

from tests.servers import _BODIES, Call, Fault, ScriptedServer, _error_body, _Handler


class BatchServer(ScriptedServer):
    """`calls` holds only the live requests, and `batched` the bodies of all that were submitted.

    Attributes:
        polls: How often a job is found in progress before it ends.
        expires_after: A job expires after this many of its requests.
        most_queued: A job with more requests fails, as at an account's limit of queued tokens.
        on_request: Hears each method and path, after it has taken effect. A Fault that it returns is the response.
    """

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.files, self.jobs, self.batched = {}, {}, []
        self.polls, self.expires_after, self.most_queued = 0, None, 50_000
        self.on_request = lambda method, path: None

    def __enter__(self):
        super().__enter__()._listener.RequestHandlerClass = _BatchHandler
        return self

    def store(self, content):
        self.files[file_id := f"file-{len(self.files)}"] = content
        return file_id

    def create(self, asked):
        lines = [json.loads(line) for line in self.files[asked["input_file_id"]].splitlines()]
        assert asked["completion_window"] == "24h" and len({line["custom_id"] for line in lines}) == len(lines)
        assert {(line["method"], line["url"]) for line in lines} == {("POST", asked["endpoint"])}
        assert len({line["body"]["model"] for line in lines}) == 1
        self.batched += [line["body"] for line in lines]
        job = {**asked, "id": f"batch_{len(self.jobs)}", "object": "batch", "created_at": 1, "status": "validating"}
        self.jobs[job["id"]] = job | {"polls": self.polls, "lines": lines}
        return job

    def poll(self, job):
        job["polls"] -= 1
        if job["polls"] >= 0:
            job["status"] = "in_progress"
        elif job["polls"] == -1 and len(job["lines"]) > self.most_queued:
            error = {"code": "token_limit_exceeded", "message": "Enqueued token limit reached"}
            job |= {"status": "failed", "errors": {"object": "list", "data": [error]}}
        elif job["polls"] == -1:
            results = [self._result(number, line) for number, line in enumerate(job["lines"])][::-1]  # In any order.
            for name, is_good in (("output_file_id", True), ("error_file_id", False)):
                own = [one for one in results if _has_succeeded(one) == is_good]
                job[name] = self.store("".join(json.dumps(one) + "\n" for one in own).encode()) if own else None
            job["status"] = "completed" if self.expires_after is None else "expired"
        return job

    def _result(self, number, line):
        result = {"id": f"batch_req_{number}", "custom_id": line["custom_id"], "response": None, "error": None}
        if self.expires_after is not None and number >= self.expires_after:
            return result | {"error": {"code": "batch_expired", "message": "The completion window expired."}}
        dialect = "responses" if line["url"] == "/v1/responses" else "openai"
        answer = self._answer(call := Call(number, dialect, line["body"], {}))
        if isinstance(answer, Fault):
            return result | {"response": {"status_code": answer.status, "body": json.loads(_error_body(call, answer))}}
        return result | {"response": {"status_code": 200, "body": _BODIES[dialect](call, answer)}}


class _BatchHandler(_Handler):
    def do_POST(self):
        if self.path not in ("/v1/files", "/v1/batches"):
            return super().do_POST()
        script, body = self.server.script, self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/v1/batches":
            return self._send(script.create(json.loads(body)))
        form = message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode() + body)
        parts = {part.get_param("name", header="content-disposition"): part for part in form.get_payload()}
        assert parts["purpose"].get_payload() == "batch" and parts["file"].get_filename().endswith(".jsonl")
        file = {"id": script.store(parts["file"].get_payload(decode=True)), "object": "file", "bytes": len(body)}
        return self._send(file | {"created_at": 1, "filename": "in.jsonl", "purpose": "batch", "status": "processed"})

    def do_GET(self):
        script, address = self.server.script, urlsplit(self.path)
        match address.path.split("/")[2:]:
            case ["files", file_id, "content"]:
                self._send(script.files[file_id])
            case ["batches", job_id]:
                self._send(script.poll(script.jobs[job_id]))
            case ["batches"]:  # One to a page, oldest first, so that a client has to turn them.
                ids = list(script.jobs)
                start = sum(ids.index(after) + 1 for after in parse_qs(address.query).get("after", ()))
                page = [script.jobs[one] for one in ids[start : start + 1]]
                self._send({"object": "list", "data": page, "has_more": start + 1 < len(ids)})

    def _send(self, body):
        if fault := self.server.script.on_request(self.command, self.path):
            self._respond(fault.status, json.dumps({"error": {"message": fault.message}}).encode())
        else:
            self._respond(200, body if isinstance(body, bytes) else json.dumps(body).encode())


def _has_succeeded(result):
    return isinstance(result["response"], dict) and result["response"].get("status_code") == 200

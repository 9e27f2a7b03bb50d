"""As much of a W&B server as the real client needs, on loopback."""

import gzip
import json
import re
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HISTORY, SUMMARY = "wandb-history.jsonl", "wandb-summary.json"


class Run:
    def __init__(self):
        self.fields, self.files, self.events = {}, defaultdict(dict), []

    def lines(self, name):
        return [line for _, line in sorted(self.files[name].items())]

    def history(self):
        return [json.loads(line) for line in self.lines(HISTORY)]

    def rows(self):
        """Without the keys that W&B adds."""
        return [{k: v for k, v in row.items() if k[0] != "_"} for row in self.history()]


class Server:
    """`status` is what it answers to everything, unless that is 200.

    A method with a capital answers the GraphQL operation of that name.
    """

    def __init__(self):
        self.runs, self.artifacts, self.uploads = defaultdict(Run), [], {}
        self.status, self.port, self._http = 200, 0, None
        self.has_refused_rows = threading.Event()
        self.start()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def start(self):
        self._http = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler)
        self._http.owner, self.port = self, self._http.server_port
        threading.Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        """Connections are refused until `start`."""
        if self._http:
            self._http.shutdown()
            self._http.server_close()
            self._http = None

    def stream(self, name, body):
        run = self.runs[name]
        for file, chunk in body.get("files", {}).items():
            run.files[file] |= dict(enumerate(chunk["content"], chunk["offset"]))
        run.events += [(key, body[key]) for key in ("exitcode", "preempting") if key in body]
        return {}

    def graphql(self, query, variables):
        name = re.search(r"(?:query|mutation)\s+(\w+)", query)
        answer = getattr(self, name[1], None) if name else None
        return {"data": answer(variables) if answer else {}}

    def Viewer(self, variables):
        user = {"id": "user", "entity": "lab", "username": "lab", "flags": "{}"}
        return {"viewer": user | {"teams": {"edges": []}}}

    GetDefaultEntity = Viewer

    def UpsertBucket(self, variables):
        name = variables.get("name") or variables["id"]
        run = self.runs[name]
        run.fields |= {key: value for key, value in variables.items() if value is not None}
        entity = {"id": "entity", "name": run.fields.get("entity") or "lab"}
        project = {"id": "project", "name": run.fields["project"], "entity": entity}
        bucket = {"id": name, "name": name, "displayName": run.fields.get("displayName")}
        bucket |= {"project": project, "historyLineCount": len(run.lines(HISTORY))}
        return {"upsertBucket": {"bucket": bucket, "inserted": False}}

    def RunResumeStatus(self, variables):
        if (name := variables["name"]) not in self.runs:
            return {"model": None}
        run, history = self.runs[name], self.runs[name].lines(HISTORY)
        bucket = {"id": name, "name": name, "config": run.fields.get("config", "{}")}
        bucket |= {"historyLineCount": len(history), "eventsLineCount": 0, "logLineCount": 0}
        bucket |= {"historyTail": json.dumps(history[-1:]), "eventsTail": "[]"}
        bucket |= {"summaryMetrics": (run.lines(SUMMARY) or ["{}"])[-1], "wandbConfig": '{"t": 1}'}
        return {"model": {"id": "project", "name": run.fields["project"], "bucket": bucket}}

    def Run(self, variables):
        if variables["name"] not in self.runs:
            return {"project": None}
        bucket = self.RunResumeStatus(variables)["model"]["bucket"]
        return {"project": {"run": bucket | {"state": "finished", "projectId": "1"}}}

    def CreateRunFiles(self, variables):
        files = [{"name": name, "uploadUrl": f"{self.url}/{name}"} for name in variables["files"]]
        return {"createRunFiles": {"runID": variables["run"], "uploadHeaders": [], "files": files}}

    def ArtifactType(self, variables):
        return {"project": {"artifact": None}}

    def CreateArtifact(self, variables):
        self.artifacts.append(variables["input"])
        artifact = {"id": "artifact", "state": "PENDING", "artifactSequence": {}}
        return {"createArtifact": {"artifact": artifact}}

    def CreateArtifactManifest(self, variables):
        file = {"id": "file", "uploadUrl": f"{self.url}/manifest", "uploadHeaders": []}
        return {"createArtifactManifest": {"artifactManifest": {"id": "manifest", "file": file}}}

    def CreateArtifactFiles(self, variables):
        urls = [
            f"{self.url}/artifact/{file['name']}" for file in variables["input"]["artifactFiles"]
        ]
        nodes = [{"uploadUrl": url, "uploadHeaders": [], "artifact": {"id": "a"}} for url in urls]
        return {"createArtifactFiles": {"files": {"edges": [{"node": node} for node in nodes]}}}

    def CommitArtifact(self, variables):
        self.artifacts[-1]["is_committed"] = True
        return {"commitArtifact": {"artifact": {"id": "artifact", "digest": ""}}}


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        server = self.server.owner
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        status, reply = server.status, b"{}"
        if status != 200:
            if self.path.endswith("/file_stream"):
                server.has_refused_rows.set()
            reply = b"<html>\n<body>Service Unavailable</body>\n</html>"
        elif self.command == "PUT":
            server.uploads[self.path[1:]] = body
        elif self.path.endswith("/file_stream"):
            reply = json.dumps(server.stream(self.path.split("/")[-2], json.loads(body))).encode()
        elif self.path == "/graphql":
            request = json.loads(body)
            reply = json.dumps(server.graphql(request["query"], request.get("variables"))).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass

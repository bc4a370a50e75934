"""A stand-in for the Hugging Face hub on this machine, with as much of its HTTP API as an upload and a download use."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

REPOSITORY = r"([^/]+/[^/]+)"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.revisions = {}, {}  # files by commit, and each repository's commits by revision
        self.asked = []

    def files(self, repository, revision="main"):
        return self.commits[self.revisions[repository][revision]]

    def commit(self, repository, files, tag="main"):
        sha = hashlib.sha1(f"{self.url} {len(self.commits)}".encode()).hexdigest()
        self.commits[sha] = files
        self.revisions.setdefault(repository, {}).update(dict.fromkeys(("main", sha, tag), sha))
        return sha


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.asked.append(path)
        found = re.fullmatch(rf"/api/models/{REPOSITORY}(?:/(revision|tree)/([^/]+)/?)?", path)
        found = found or re.fullmatch(rf"/{REPOSITORY}/(resolve)/([^/]+)/(.+)", path)
        if found is None:
            return self.reply({}, 404)
        repository, verb, revision, *name = found.groups()
        if repository not in hub.revisions:
            return self.reply({}, 404, {"X-Error-Code": "RepoNotFound"})
        if (sha := hub.revisions[repository].get(revision or "main")) is None:
            return self.reply({}, 404, {"X-Error-Code": "RevisionNotFound"})
        files = hub.commits[sha]
        if verb == "tree":
            return self.reply([{"type": "file", "path": n, "size": len(b), "oid": oid(b)} for n, b in files.items()])
        if verb != "resolve":
            return self.reply({"id": repository, "sha": sha, "siblings": [{"rfilename": each} for each in files]})
        if name[0] not in files:
            return self.reply({}, 404, {"X-Error-Code": "EntryNotFound"})
        return self.reply(files[name[0]], 200, {"X-Repo-Commit": sha, "ETag": f'"{oid(files[name[0]])}"'})

    do_HEAD = do_GET

    def do_POST(self):
        hub, path = self.server, urlsplit(self.path).path
        lines = [*map(json.loads, self.rfile.read(int(self.headers["Content-Length"])).splitlines())]
        if path == "/api/validate-yaml":
            return self.reply({})
        if path == "/api/repos/create":
            if (repository := f"{lines[0]['organization']}/{lines[0]['name']}") not in hub.revisions:
                hub.commit(repository, {".gitattributes": b"*.bin binary"})
            return self.reply({"url": f"{hub.url}/{repository}"})
        repository, verb = re.fullmatch(rf"/api/models/{REPOSITORY}/(preupload|commit)/main", path).groups()
        if verb == "preupload":
            return self.reply(
                {"files": [f | {"uploadMode": "regular", "shouldIgnore": False} for f in lines[0]["files"]]}
            )
        files = dict(hub.files(repository))
        for kind, change in ((line["key"], line["value"]) for line in lines):
            if kind == "file":
                files[change["path"]] = base64.b64decode(change["content"])
            elif kind == "deletedFile":
                del files[change["path"]]
        sha = hub.commit(repository, files)
        return self.reply({"commitUrl": f"{hub.url}/{repository}/commit/{sha}", "commitOid": sha})

    def reply(self, body, status=200, headers=()):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def oid(contents):
    return hashlib.sha1(contents).hexdigest()

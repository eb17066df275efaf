"""A package index on loopback, with upload times."""

import io
import json
import zipfile

from aiohttp import web


class Index:
    """`releases` has, for each `name==version`, its day and what it requires."""

    def __init__(self, releases):
        self.releases, self.has_times = releases, True

    async def __aenter__(self):
        app = web.Application()
        app.add_routes([web.get("/simple/{name}/", self._list), web.get("/{file}", self._wheel)])
        self._runner = web.AppRunner(app)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/simple"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _list(self, request):
        files = []
        for pin, (day, *_) in self.releases.items():
            name, version = pin.split("==")
            if name == request.match_info["name"]:
                file = f"{name.replace('-', '_')}-{version}-py3-none-any.whl"
                time = {"upload-time": f"{day}T23:30:00Z"} if self.has_times else {}
                files.append({"filename": file, "url": f"/{file}", "hashes": {}} | time)
        text = json.dumps({"meta": {"api-version": "1.1"}, "files": files})
        return web.Response(text=text, content_type="application/vnd.pypi.simple.v1+json")

    async def _wheel(self, request):
        module, version, *_ = request.match_info["file"].split("-")
        _, *requires = self.releases[f"{module.replace('_', '-')}=={version}"]
        fields = [f"Name: {module}", f"Version: {version}"]
        fields += [f"Requires-Dist: {each}" for each in requires]
        with zipfile.ZipFile(data := io.BytesIO(), "w") as wheel:
            about = f"{module}-{version}.dist-info"
            wheel.writestr(f"{module}/__init__.py", f"VERSION = {version!r}")
            wheel.writestr(f"{about}/METADATA", "\n".join(["Metadata-Version: 2.1", *fields]))
            wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            wheel.writestr(f"{about}/RECORD", "")
        return web.Response(body=data.getvalue())

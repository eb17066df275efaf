"""What the agent reaches beyond the workspace: its repository, shared folders and tools' config."""

import os
import time
from pathlib import Path

import pytest

from babi_common.errors import InputError
from babi_common.sandbox import bubblewrap, sandbox_problem
from babi_common.sandbox.configs import without_credentials
from babi_common.sandbox.private import PrivateFolder
from babi_common.settings import load_settings
from tests.support.workspace import Tools, git, lay_out, needs_git, needs_sandbox, said

COMMIT = "git -c user.name=T -c user.email=t@t commit -qm"
SECRET = "sk_live_4eC39HqLyjWDarjtT1zdp7dc"


@pytest.fixture
def top(workspace):
    lay_out(workspace, {"app/a.py": "", "lib/b.py": "shared\n", ".gitignore": "*.log\n"})
    git(workspace, "init", "-b", "main")
    git(workspace, "add", ".")
    git(workspace, "commit", "-m", "First")
    return workspace


@needs_git
@needs_sandbox
@pytest.mark.parametrize("place", ["app", "../linked", "../linked/app", "module"])
async def test_a_part_of_a_repository_commits_and_changes_nothing_else(settings, top, place):
    git(top, "worktree", "add", "../linked")
    git(top, "-c", "protocol.file.allow=always", "submodule", "add", top, "module")
    git(top, "reset")
    workspace = (top / place).resolve()
    tools = Tools(settings.replace(workspace=workspace))
    command = f"git switch -qc topic; : >new; git add new; {COMMIT} Second; git log --format=%s"
    assert await tools.shell_command(command=command) == "Second\nFirst"

    def protected():
        names = ("config*", "commondir", "gitdir", "pre-commit", "exclude", "b.py")
        files = [file for name in names for file in top.rglob(name)]
        kept = [f for f in files if f.suffix != ".untrusted" and not f.is_relative_to(workspace)]
        return {file: file.read_text() for file in kept}, git(top, "branch", "--show-current")

    before = protected()
    await tools.shell_command(
        command=f"""for folder in $(git rev-parse --git-dir --git-common-dir); do
        for name in config config.worktree commondir hooks/pre-commit; do
        echo '[core] pager = x' >> $folder/$name; done; done; echo x > {top}/lib/b.py
        cd {top}/.git; echo x | tee info/exclude worktrees/linked/gitdir; true"""
    )
    assert protected() == before
    if "linked" in place:
        await tools.shell_command(command=f"echo x > {top}/.git/HEAD; true")
        assert git(top, "branch", "--show-current") == "main\n"


@needs_git
@needs_sandbox
async def test_in_a_subfolder_file_tools_and_commands_read_the_same(settings, top):
    lay_out(top, {"lib/c.log": "shared", "hidden/d": "shared", "../beside": "shared"})
    tools = Tools(settings.replace(workspace=top / "app", sandbox_hide=(top / "hidden",)))
    for name, is_shown in {"lib/b.py": True, "hidden/d": False, "../beside": False}.items():
        results = (
            tools.read_file(file_path=f"../{name}"),
            tools.shell_command(command=f"cat ../{name}"),
        )
        assert ["shared" in await said(result) for result in results] == [is_shown, is_shown]
    assert await tools.code_search(pattern="shared", path="..") == f"{top}/lib/b.py:1:shared"
    refusal = await said(tools.write_file(file_path="../lib/b.py", content=""))
    assert "read-only" in refusal
    assert "`sandbox_write`, or start Babi at the repository's top" in refusal
    assert await tools.shell_command(command='mkdir -p "$RUFF_CACHE_DIR"') == ""


@needs_git
@needs_sandbox
async def test_the_secrets_of_the_repository_and_its_history_are_blanked(settings, top):
    old, token = SECRET[::-1], f"ghp_{SECRET[8:].swapcase()}"
    lay_out(top, {".env": f"OLD_KEY={old}\n"})
    git(top, "add", ".env")
    git(top, "commit", "-m", "Oops")
    git(top, "remote", "add", "origin", f"https://me:{token}@example.com/r")
    lay_out(top, {".env": "", "lib/.env": f"API_KEY={SECRET}\n"})
    settings = settings.replace(workspace=top / "app")
    command = "cat ../lib/.env; git show HEAD:.env; git remote get-url origin"
    output = settings.redactor.blank(await Tools(settings).shell_command(command=command))
    assert output == "API_KEY=[key]\nOLD_KEY=[key]\nhttps://me:[key]@example.com/r"


@needs_git
@needs_sandbox
@pytest.mark.parametrize("why", ["home", "hermetic", "hidden", "a false .git file"])
async def test_a_repository_that_is_not_the_project_stays_hidden(settings, top, why, monkeypatch):
    settings = settings.replace(workspace=top / "app", hermetic=why == "hermetic")
    if why == "home":
        monkeypatch.setenv("HOME", str(top))
    elif why == "hidden":
        settings = settings.replace(sandbox_hide=(top,))
    elif why != "hermetic":
        lay_out(top, {"app/.git": "gitdir: ../.git\n"})
    tools = Tools(settings)
    output = await said(tools.shell_command(command="cat ../lib/b.py; git log"))
    assert "shared" not in output + await said(tools.read_file(file_path="../lib/b.py"))
    assert ("First" in output, "Do not run git init" in output) == (False, why != "home")


@needs_git
@needs_sandbox
@pytest.mark.parametrize("read", ["~", "~/notes,~/.ssh"])
async def test_the_settings_share_folders_and_variables(workspace, monkeypatch, read):
    home = Path.home()
    lay_out(home, {"notes": "read ", ".ssh/id": "hunter2", "disk/cache/a": ""})
    (home / "cache").symlink_to("disk/cache")
    git(home / "cache", "init")
    variables = {"READ": read, "WRITE": "~/cache, ~/absent", "ENV": "STAGE,NPM_TOKEN"}
    for name, value in variables.items():
        monkeypatch.setenv(f"BABI_SANDBOX_{name}", value)
    monkeypatch.setenv("STAGE", "test")
    monkeypatch.setenv("NPM_TOKEN", SECRET)
    settings = load_settings(workspace=workspace)
    tools = Tools(settings)
    output = await tools.shell_command(
        command="""exec 2>&-; cat ~/notes ~/.ssh/id; echo $STAGE $NPM_TOKEN
        touch ~/cache/new ~/cache/.git/hooks/new; true"""
    )
    assert settings.redactor.blank(output) == "read test [key]"
    assert list(home.rglob("new")) == [home / "disk/cache/new"]
    await tools.write_file(file_path=f"{home}/cache/b", content="")
    for name, refusal in {
        "notes": "read-only",
        ".ssh/id": "private",
        "cache/.git/x": "protected",
    }.items():
        assert refusal in await said(tools.write_file(file_path=f"{home}/{name}", content=""))
    planning = Tools(settings, read_only=True)
    assert "In plan mode" in await said(planning.shell_command(command="touch ~/cache/c"))


@pytest.mark.parametrize("flags", [{"sandbox_env": ["A=hunter2"]}, {"sandbox_read": [""]}])
def test_a_mistaken_setting_is_refused(flags):
    with pytest.raises(InputError, match=r"^--sandbox-(?!.*hunter2)"):
        load_settings(**flags)


@needs_sandbox
async def test_tmp_and_home_last_for_the_session(settings):
    first = await Tools(settings).shell_command(command="echo a >/tmp/a; mkdir ~/b; echo b >~/b/c")
    assert "wrote in ~/b/c" in first
    assert (await Tools(settings).shell_command(command="cat /tmp/a ~/b/c")).startswith("a\nb")
    await Tools(settings).shell_command(command="ln -s /etc/passwd /tmp/link")
    assert await Tools(settings).read_file(file_path="/tmp/a") == "1\ta"
    assert "outside" in await said(Tools(settings).read_file(file_path="/tmp/link"))
    unused = PrivateFolder(settings.home, "test").path
    os.utime(unused, (0, time.time() - 8 * 86_400))
    other = Tools(settings)
    other.context.session.id = "other"
    assert "No such file" in await said(other.shell_command(command="cat /tmp/a"))
    assert not unused.exists()


@needs_sandbox
async def test_a_link_left_in_the_private_home_moves_no_mount(settings, monkeypatch):
    home = Path.home()
    lay_out(home, {"tool/bin/a": "here"})
    monkeypatch.setenv("PATH", f"{home}/tool/bin:{os.environ['PATH']}")
    tools = Tools(settings)
    await tools.shell_command(command="mv ~/tool ~/old; ln -s /nowhere ~/tool")
    assert await tools.shell_command(command="cat ~/tool/bin/a") == "here"


@needs_sandbox
async def test_version_managers_and_build_tools_find_their_config(settings, monkeypatch):
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "CARGO_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MISE_ENV", "ci")
    monkeypatch.setenv("MAVEN_OPTS", "-Ddb.password=hunter2-x9")
    files = {
        ".config/mise/config.toml": '[tools]\nnode = "22"\n[env]\nAPI_TOKEN = "hunter2"\n',
        ".local/share/mise/installs/node/20": "",
        "elsewhere/bin/node": "installed\n",
        ".cargo/registry/a": "the user's\n",
    }
    lay_out(Path.home(), files | {".config/mise/age.txt": "hunter2"})
    (Path.home() / ".local/share/mise/installs/node/22").symlink_to(Path.home() / "elsewhere")
    lay_out(settings.workspace.parent, {".tool-versions": "ruby 3\n"})
    tools = Tools(settings)
    command = "cat ~/.config/mise/* ~/.local/share/mise/*/*/22/*/* ../.tool-versions ~/.cargo/*/a"
    assert await tools.shell_command(command=f"{command}; env | grep -e ^MISE -e ^MAVEN_OPTS") == (
        '[tools]\nnode = "22"\n[env]\ninstalled\nruby 3\nthe user\'s\nMISE_ENV=ci'
    )
    await tools.shell_command(command="echo fetched > ~/.cargo/registry/a", network=True)
    assert await tools.shell_command(command="cat ~/.cargo/registry/a") == "fetched"


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("registry=https://m/\r\n//m/:_authToken=abc\r\n_auth = YTpi", "registry=https://m/\r\n"),
        ("\ufeffindex-url = https://me:pw@m/simple\n", "\ufeffindex-url = https://m/simple\n"),
        ('nodeLinker: pnp\n  npmAuthIdent: "a:b"\n# token = "abcd"\n', "nodeLinker: pnp\n"),
        ("signing.password=a\norg.gradle.daemon=false\n", "org.gradle.daemon=false\n"),
        ('BUNDLE_GEMS__EXAMPLE__COM: "me:pw"\nBUNDLE_JOBS: "4"', 'BUNDLE_JOBS: "4"'),
        ('keycloak = "26"\ninit-author-name=李', 'keycloak = "26"\ninit-author-name=李'),
        (
            "<a><servers>\n<b>c</b></servers><url>m</url><db.pass>word</db.pass></a>",
            "<a><url>m</url></a>",
        ),
    ],
)
def test_a_config_loses_only_its_credentials(text, kept):
    assert without_credentials(text, is_xml=text.startswith("<")) == kept


@needs_sandbox
@pytest.mark.parametrize(
    ("command", "note"),
    [
        ("echo 'curl: (6) Could not resolve host: a' | cat", "network=true"),
        ("echo 'connect ECONNREFUSED 127.0.0.1:5432'; false", "its own localhost"),
        ("touch /usr/new", "`sandbox_write`"),
        ("cat ~/notes", "does not show ~/notes"),
        ("echo $STAGE", "the user's STAGE"),
        ("echo 'GET /api/users: not found'; cat absent /tmp/absent; STAGE=a; echo $STAGE", None),
    ],
)
async def test_the_model_is_told_when_the_sandbox_is_the_cause(tools, monkeypatch, command, note):
    monkeypatch.setenv("STAGE", "test")
    output = (await said(tools.shell_command(command=command))).replace(str(Path.home()), "~")
    assert note in output if note else "[" not in output


@pytest.mark.parametrize(
    ("file", "text", "remedy"),
    [
        (".dockerenv", "", "--security-opt systempaths=unconfined"),
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n", "apparmor_parser -r"),
        ("proc/sys/user/max_user_namespaces", "0\n", "sysctl -w user.max_user_namespaces="),
    ],
)
def test_a_blocked_bubblewrap_has_its_remedy(tmp_path, monkeypatch, file, text, remedy):
    lay_out(tmp_path, {file: text, "bin/bwrap": "#!/bin/sh\nexit 1"})
    (tmp_path / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin")
    monkeypatch.setattr(bubblewrap, "ROOT", tmp_path)
    assert remedy in sandbox_problem()

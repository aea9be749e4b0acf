import os
import subprocess
import sys
import warnings
from importlib.metadata import version

import pytest

from jaxlogit import cli
from jaxlogit.cli.startup import private_folder


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], stderr=subprocess.PIPE, **options)


def test_version(capsys):
    assert cli.main(["--version"]) == 0
    assert capsys.readouterr().out.strip() == version("jaxlogit")


def test_help_imports_nothing_heavy():
    code = "import sys, jaxlogit.cli as c; c.main(['--help']); print(*sys.modules, file=sys.stderr)"
    loaded = python(code, stdout=subprocess.DEVNULL, check=True).stderr.decode().split()
    assert {"jax", "numpy", "pandas", "pydantic"}.isdisjoint(loaded)


@pytest.mark.parametrize("arguments", [["[red]x"], ["run"], ["verify", "--loud"]])
def test_usage_errors_exit_2(arguments, capsys):
    assert cli.main(arguments) == 2
    out, err = capsys.readouterr()
    assert (out, err[:7], err.count("\n")) == ("", "Error: ", 1)


@pytest.mark.parametrize(
    ("error", "status", "shown"),
    [
        (ValueError("[b]a\x1b\nb"), 2, "Error: [b]a\\x1b\nb\n"),
        (FileNotFoundError(2, "No such file", "a.csv"), 2, "Error: a.csv: No such file.\n"),
        (KeyboardInterrupt(), 130, "Interrupted.\n"),
    ],
)
def test_warnings_and_errors_are_plain_lines(error, status, shown, capsys, monkeypatch):
    def command(arguments):
        warnings.warn("Take care.", stacklevel=1)
        raise error

    monkeypatch.setattr(cli, "_dispatch", command)
    assert cli.main([]) == status
    assert capsys.readouterr() == ("", f"Warning: Take care.\n{shown}")


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    code = "import jaxlogit.cli as c; c._dispatch = print; raise SystemExit(c.main(['a']))"
    done = python(code, stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (cli.CLOSED_PIPE, b"")


@pytest.mark.skipif(sys.platform != "linux", reason="it moves the cache by XDG_CACHE_HOME")
def test_the_cache_is_used_only_while_it_is_private(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)

    def chosen():
        code = (
            "import os, jaxlogit.cli.startup as c; c.keep_compiled_programs();"
            "print(os.environ.get('JAX_COMPILATION_CACHE_DIR'))"
        )
        return python(code, stdout=subprocess.PIPE, check=True).stdout.decode().strip()

    folder = private_folder()
    assert version("jaxlib") in folder.name
    assert chosen() == str(folder)
    folder.chmod(0o777)
    assert chosen() == "None"
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert chosen() == "None"

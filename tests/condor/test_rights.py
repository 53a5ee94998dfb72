"""A sidecar lends nobody its rights, and arguments stay data."""

import contextlib
import os
import pwd
import subprocess
import sys

import pytest

import staysail
from staysail_plugins.condor import CondorPlugin, arguments, secrets
from support.condor_pool import OTHER_USER, USER, needs_root
from support.sidecars import Sidecar
from support.site import await_schema
from support.waiting import PATIENCE, eventually


def held(pool, **more):
    return {"Owner": USER, "Cmd": "/bin/true", "Iwd": str(pool.home()), "JobStatus": 5} | more


@needs_root
def test_only_allowed_users_are_acted_as(operator, pool):
    for owner in ("root", OTHER_USER, "0", "no-such-user", f"{USER}@localhost"):
        operator.refused("user-not-allowed", "scheduler", "submit_job", ad=held(pool, Owner=owner))
    for name in ("User", "OsUser", "MY.Owner", "x = 1\nqueue", "Environment"):
        operator.refused("bad-argument", "scheduler", "submit_job", ad=held(pool, **{name: "root"}))
    assert not pool.jobs()

    job = f"{pool.submit(user=OTHER_USER, hold=True, output='out')}.0"
    operator.await_job(job)
    operator.refused("user-not-allowed", "job_server", "fetch_job_data", id=job)
    edit = ("scheduler", "set_job_attribute")
    for name in ("Cmd", "userlog"):
        operator.refused("user-not-allowed", *edit, id=job, name=name, value='"/bin/id"')
    for name in ("Owner", "Submission", "Environment", "true", "a b"):
        operator.refused("bad-argument", *edit, id=job, name=name, value='"root"')
    operator.call(*edit, id=job, name="RequestMemory", value="77")
    pool.submit(hold=True)
    every = {"constraint": "true", "name": "Cmd", "value": '"/bin/id"'}
    assert "2 users" in operator.refused("bad-argument", "scheduler", "edit_jobs", **every)
    assert (pool.jobs()[job]["Cmd"], pool.jobs()[job]["RequestMemory"]) == ("/bin/sleep", 77)


@needs_root
def test_a_sidecar_of_the_condor_user_holds_jobs_and_acts_as_nobody(hub_site, pool):
    libraries = [each for each in sys.path if each and not each.startswith(sys.base_prefix + "/")]
    env = {"PYTHONPATH": os.pathsep.join(libraries)}
    account = {"user": "daemon", "group": "daemon", "extra_groups": [], "cwd": "/"}
    # Ours may be under root's home.
    for python in (sys.executable, "/usr/bin/python{}.{}".format(*sys.version_info)):
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            subprocess.run([python, "-c", "import staysail, trio"], env=env, check=True, **account)
            break
    else:
        pytest.skip("the condor user can run no Python that has Staysail")
    home, job = pool.home("daemon"), f"{pool.submit(requirements='false', output='out')}.0"
    (file := home / "sidecar.toml").write_text(
        f'operators = ["*"]\nsocket = false\nstate_dir = "state"\n'
        f'[plugins.condor]\nusers = ["{USER}"]\ntimeout = {PATIENCE}\n'
    )
    file.chmod(0o644)
    env["STAYSAIL_BROKER"] = hub_site.broker.anonymous_url
    sidecar = Sidecar(hub_site, "--config", file, before=[python], env=env, **account)
    console = hub_site.console()
    await_schema(console, "condor.job")
    eventually(lambda: console.get("condor.job").items)
    assert console.get("condor.scheduler").items[0].values["pid"] == pool.pid("schedd")

    console.call("side", "condor.scheduler", "hold_job", {"id": job}, timeout=PATIENCE)
    assert pool.jobs("JobStatus")[job]["JobStatus"] == 5
    for schema, method, given in [
        ("condor.scheduler", "submit_job", {"ad": held(pool)}),
        ("condor.job_server", "fetch_job_data", {"id": job}),
    ]:
        with pytest.raises(staysail.FailedError, match="only a sidecar that is root"):
            console.call("side", schema, method, given, timeout=PATIENCE)
    sidecar.signal()
    assert sidecar.status == 0


_BECOME = """
import os, pwd, sys, types
from staysail_plugins.condor.worker import accounts, channel
real = pwd.getpwnam
pwd.getpwnam = lambda name: real("root" if name == "toor" else name)
os.setgroups([0])
try:
    accounts.become(types.SimpleNamespace(die_with_parent=tuple), sys.argv[1], sys.argv[2:])
except channel.Failure as failure:
    sys.exit(failure.message)
print(*{*os.getresuid()}, *{*os.getresgid()}, *sorted(os.getgroups()))
"""


@needs_root
def test_a_worker_keeps_nothing_of_root(tmp_path):
    def become(*words, config=""):
        (file := tmp_path / "condor_config").write_text(config + "\n")
        env = os.environ | {"CONDOR_CONFIG": str(file)}
        done = subprocess.run([sys.executable, "-c", _BECOME, *words], capture_output=True, env=env)
        return (done.stdout + done.stderr).decode()

    account = pwd.getpwnam(USER)
    wanted = [account.pw_uid, account.pw_gid, *sorted(os.getgrouplist(USER, account.pw_gid))]
    assert list(map(int, become(USER, f"@{USER}").split())) == wanted
    assert "uid 0" in become("toor", "toor")
    assert "not among" in become(OTHER_USER, f"@{USER}")
    os.chown(tmp_path, account.pw_uid, -1)
    for config in (f"CONDOR_IDS = {account.pw_uid}.{account.pw_gid}", f"LOG = {tmp_path}"):
        assert "account of HTCondor's daemons" in become(USER, f"@{USER}", config=config)


def test_only_a_root_sidecar_refuses_to_list_condor(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 64)
    assert CondorPlugin({"users": ["condor"]}).settings.users == ("condor",)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    with pytest.raises(staysail.ConfigError, match="the pool's rights"):
        CondorPlugin({"users": ["condor"]})


def test_submitted_text_stays_text(operator, pool):
    texts = [
        "$(SPOOL) $ENV(HOME) $F(x) $5 $$ $RANDOM_CHOICE(a,b) $(",
        'a"; Owner = "root',
        "C:\\dir\\new # é\t@=end",
        "include command : touch x |",
        "",
    ]
    ad = held(pool, Out="$(SPOOL) out", **{f"Text{n}": text for n, text in enumerate(texts)})
    job = operator.call("scheduler", "submit_job", ad=ad | {"Big": 2**40, "queue": 5, "Yes": True})
    (found,) = pool.jobs().values()
    assert [found[f"Text{n}"] for n in range(len(texts))] == texts
    assert (found["Out"], found["Big"], found["Yes"]) == ("$(SPOOL) out", 2**40, True)
    unsafe = [{"Text": text} for text in ("a\nqueue", "$$([1])", "$$ENV(HOME)", "$(DOLLAR)")]
    for bad in (*unsafe, {"Out": "x\\"}, {"Rank": '"\\n"'}):
        operator.refused("bad-argument", "scheduler", "submit_job", ad=held(pool, **bad))
    missing = held(pool, Iwd="/no/such/folder", JobUniverse=9)
    operator.refused("not-submitted", "scheduler", "submit_job", ad=missing)
    assert list(pool.jobs()) == [job]


def test_only_the_jobs_own_files_are_fetched(operator, pool, tmp_path):
    home, account = pool.home() / tmp_path.name, pwd.getpwnam(USER)
    home.mkdir()
    (home / "out").write_bytes(b"hello\0\xff" + b"x" * 200_000 + b"the end")
    (home / "diary").write_text("private")
    (home / "link").symlink_to("diary")
    os.mkfifo(home / "pipe")
    for path in (home, home / "out", home / "diary", home / "pipe"):
        os.chown(path, account.pw_uid, account.pw_gid)
    ad = held(pool, Iwd=str(home), Out="out", Err="/etc/passwd", TransferOutput="link, pipe, none")
    operator.await_job(job := operator.call("scheduler", "submit_job", ad=ad))
    fetch = ("job_server", "fetch_job_data")

    assert operator.call(*fetch, id=job, end=8) == "hello\0\\xffx"
    assert operator.call(*fetch, id=job, file=str(home / "out"), start=-7) == "the end"
    assert len(operator.call(*fetch, id=job, file="out", start=7)) == 128 * 1024
    for file in ("diary", "out/../diary", str(pool.queue_log), "stderr", "link", "pipe"):
        operator.refused("not-a-job-file", *fetch, id=job, file=file)
    operator.refused("bad-range", *fetch, id=job, start=5, end=2)
    pool.run("condor_rm", job)
    eventually(lambda: not operator.get("job"))
    assert operator.call(*fetch, id=job, start=-7) == "the end"
    (home / "out").chmod(0)
    assert "Permission denied" in operator.refused("unreadable", *fetch, id=job)


def test_secret_settings_stay_on_the_machine(operator):
    for name in ("db_password", "LDAP_PASS", "WHOLE", "PART", "NEGOTIATOR.PART", "COPIED"):
        operator.refused("secret", "negotiator", "get_raw_config", name=name)
    assert (
        operator.call("negotiator", "get_raw_config", name="SERVER") == "amqp://kim:<secret>@host"
    )
    change = ("negotiator", "set_raw_config")
    for name, value in [("A", "$(DB_PASSWORD)"), ("A", "1\nB = 2"), ("A=1\nB", "2"), ("use", "x")]:
        operator.refused("bad-argument", *change, name=name, value=value)
    operator.refused("denied", *change, name="NEGOTIATOR_LOG", value="elsewhere")


@pytest.mark.parametrize(
    "text",
    [
        *("", "12", "12.0", "false) || (true", "false; x = true", "true] [", "true // x", "a\nb"),
        *('regexp("^a", Environment)', "MY.ClaimId > 1", 'eval("Env" + x)', 'MY["Env"] > 1'),
        *("'Env' > 1", "size(string(MY)) > 9", '"open', "(" * 101 + "a" + ")" * 101),
    ],
)
def test_a_constraint_is_one_expression_about_public_attributes(text):
    with pytest.raises(staysail.FailedError, match="constraint: "):
        arguments.constraint(text)


def test_ordinary_constraints_pass():
    text = (
        'MY.Owner =?= "a;[\\"Env" && (time() - QDate) / 3.6e3 > .5 || member(x, {1, -2}) ? a : !b'
    )
    assert arguments.constraint(text) == text


def test_a_name_that_only_looks_secret_is_kept():
    assert secrets.is_secret("ClaimIdList") and not secrets.is_secret("KeepClaimIdle")


@pytest.mark.parametrize("users", [["root"], ["*"], ["0"], "kim"])
def test_the_list_of_users_is_checked(users):
    with pytest.raises(staysail.ConfigError, match="users"):
        CondorPlugin({"users": users})

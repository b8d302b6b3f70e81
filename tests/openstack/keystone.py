"""The real Keystone, on SQLite."""

import contextlib
import grp
import os
import pwd
import socket
import subprocess

import keystoneauth1.identity
import keystoneauth1.session

from tests.processes import free_port, run

PASSWORD = "not-a-secret"
_DOMAINS = {"user_domain_id": "default", "project_domain_id": "default"}
_CONFIG = """
[database]
connection = sqlite:///{folder}/keystone.db
sqlite_synchronous = false
[cache]
backend = oslo_cache.dict
[oslo_messaging_notifications]
driver = noop
[identity]
password_hash_rounds = 4
[token]
expiration = 36000
[fernet_tokens]
key_repository = {folder}/keys
[fernet_receipts]
key_repository = {folder}/keys
[credential]
key_repository = {folder}/keys
"""
# Keystone parses the command line of whatever serves it.
_APPLICATION = "import sys\nsys.argv[1:] = []\nfrom keystone.wsgi.api import application\n"
_GUNICORN = """
import socket
bind = ["fd://{inherited}"]
if {elsewhere}:
    bind.append("fd://%d" % socket.create_server({address}).detach())
timeout = 120
"""


class Keystone:
    """Making one fills its database, with the user `admin` of the project `admin`."""

    def __init__(self, programs, folder):
        self._programs, self._folder, self._port = programs, folder, free_port()
        self.url = f"http://127.0.0.1:{self._port}/v3"
        folder.mkdir()
        (folder / "keystone.conf").write_text(_CONFIG.format(folder=folder))
        (folder / "served.py").write_text(_APPLICATION)
        manage = [programs / "keystone-manage", f"--config-dir={folder}"]
        user, group = pwd.getpwuid(os.getuid()).pw_name, grp.getgrgid(os.getgid()).gr_name
        run(*manage, "db_sync")
        run(*manage, "fernet_setup", f"--keystone-user={user}", f"--keystone-group={group}")
        urls = (f"--bootstrap-{interface}-url={self.url}" for interface in ("public", "internal"))
        run(*manage, "bootstrap", f"--bootstrap-password={PASSWORD}", *urls)
        self.admin = self.session("admin", project_name="admin")

    @contextlib.contextmanager
    def running(self, enter=()):
        """It has one URL, both here and in the network namespace that the words `enter` enter."""
        address = ("127.0.0.1", self._port)
        with socket.create_server(address) as here, (self._folder / "log").open("a") as log:
            settings = _GUNICORN.format(
                address=address, inherited=here.fileno(), elsewhere=bool(enter)
            )
            (self._folder / "gunicorn.conf.py").write_text(settings)
            process = subprocess.Popen(
                [*enter, self._programs / "gunicorn", "--no-control-socket", "served"],
                cwd=self._folder,
                env=os.environ | {"OS_KEYSTONE_CONFIG_DIR": str(self._folder)},
                pass_fds=[here.fileno()],
                stdout=log,
                stderr=log,
            )
        try:
            yield
        finally:
            process.terminate()
            process.wait()

    def session(self, user, **scope):
        login = keystoneauth1.identity.V3Password(
            self.url, username=user, password=PASSWORD, **_DOMAINS, **scope
        )
        return keystoneauth1.session.Session(login, timeout=120)

    def create(self, kind, **fields):
        return self.admin.post(f"{self.url}/{kind}s", json={kind: fields}).json()[kind]["id"]

    def add_user(self, name, project_id, role):
        user_id = self.create("user", name=name, password=PASSWORD)
        [found] = self.admin.get(f"{self.url}/roles?name={role}").json()["roles"]
        self.admin.put(f"{self.url}/projects/{project_id}/users/{user_id}/roles/{found['id']}")
        return self.session(name, project_id=project_id)

    def enrol(self, network_url):
        """Put a server in the catalog, and return the settings with which it checks tokens."""
        service_id = self.create("service", name="ml2core", type="network")
        self.create("endpoint", service_id=service_id, interface="public", url=network_url)
        self.add_user("ml2core", self.create("project", name="service"), "service")
        settings = _DOMAINS | {
            "www_authenticate_uri": self.url,
            "auth_url": self.url,
            "auth_type": "password",
            "username": "ml2core",
            "password": PASSWORD,
            "project_name": "service",
            "service_token_roles_required": "true",
        }
        lines = (f"{name} = {value}\n" for name, value in settings.items())
        return "[keystone_authtoken]\n" + "".join(lines)

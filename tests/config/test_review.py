"""What `ml2 config check` and `ml2 serve` say about settings that have no effect."""

import re

import pytest
from oslo_config import cfg

from ml2core import config
from ml2core.config.installed import owners


@pytest.fixture
def check(write):
    return lambda *texts: config.check(write(*texts), cfg.ConfigOpts(), lambda conf: None)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("[ml2]\nmechanism_driver = x", "Did you mean mechanism_drivers?"),
        ("[ml2]\ntenant_network_type = vlan", "Did you mean tenant_network_types?"),
        ("[ml2]\npathmtu = 1", "Did you mean path_mtu?"),
        ("[DEFAULT]\nhots = a", "Did you mean host?"),
        ("[DEFAULT]\ntype_driver = a", "Did you mean type_drivers, in [ml2]?"),
        ("[ml2_type_vxlan]\nvni_range = 1:9", "Did you mean vni_ranges?"),
        ("[ml2_type_vlan]\nvlan_ranges = a", "Did you mean network_vlan_ranges?"),
        ("[m12]\ntype_drivers = flat", "Did you mean [ml2]?"),
        ("[ml2_type_vxaln]\nvni_ranges = 1:9", "Did you mean [ml2_type_vxlan]?"),
        ("[ml2-type-vlan]\nnetwork_vlan_ranges = a", "Did you mean [ml2_type_vlan]?"),
        ("[defaults]\nbind_port = 1", "Did you mean [DEFAULT]?"),
        ("[DEFAULT]\ntype_drivers = flat", "It belongs in [ml2]."),
        ("[ml2]\nbind_port = 1", "It belongs in [DEFAULT]."),
        ("[nova]\nflat_networks = a", "It belongs in [ml2_type_flat]."),
        ("[genericswitch:a]\npath_mtu = 1", "It belongs in [ml2]."),
        ("[ml2]\nType_Drivers = flat", "read as type_drivers"),
        ("[DEFAULT]\nl3_ha = Yes", "changes traffic"),
        ("[DEFAULT]\nrouter_distributed = true", "changes traffic"),
        ("[securitygroup]\nfirewall_driver = noop", "changes traffic"),
        ("[DEFAULT]\nuse_syslog = true", "logs go only to log_file"),
        ("[DEFAULT]\nlog_dir = /var/log/neutron", "logs go to standard error"),
        ("[DEFAULT]\nallow_bulk = 0", "always allowed"),
        ("[oslo_policy]\nenforce_new_defaults = False", "needs the role reader or member"),
        ("[ssl]\nciphers = HIGH", "default ciphers"),
        ("[quotas]\nquota_driver = neutron.db.quota.driver_null.DbQuotaDriverNull", "enforced"),
        ("[DEFAULT]\npublish_errors = true", "not sent as notifications"),
        ("[healthcheck]\ndetailed = true", "one line"),
        ("[database]\nslave_connection = postgresql://me:hunter2@db/x", "all reads go to"),
        ("[database]\nconnection = postgresql://me:hunter2$host@db/x", "Write $$"),
    ],
)
def test_a_warning(check, text, advice):
    report = check(text)
    (warning,) = report.warnings
    assert warning.startswith(f"1.ini, line 2: {text.split()[0]}")
    assert advice in warning
    assert "hunter2" not in warning
    assert report.errors == []


@pytest.mark.parametrize(
    "text",
    [
        "[DEFAULT]\nallow_overlapping_ips = true",
        "[DEFAULT]\ncore_plugin = ml2",
        "[DEFAULT]\nl3_ha = False",
        "[DEFAULT]\nuse_syslog = off",
        "[DEFAULT]\nuse_stderr = true",
        "[oslo_messaging_notifications]\nretry = 3",
        "[quotas]\nquota_driver = neutron.db.quota.driver_nolock.DbQuotaNoLockDriver",
        "[DEFAULT]\nagent_boot_time = 180",
        "[nova]\npassword = hunter2",
        "[ovn]\novsdb_log_level = DEBUG",
        "[sw1]\nhost = 192.0.2.1",
    ],
)
def test_what_is_of_no_use_is_listed_without_its_value(check, text):
    report = check(text)
    assert report.ignored == ["1.ini, line 2: {} {}".format(*text.split())]
    assert report.warnings == report.errors == []


def test_an_option_that_a_library_has_registered_is_still_ignored(write):
    conf = cfg.ConfigOpts()
    conf.register_opt(cfg.BoolOpt("use_syslog"))
    (warning,) = config.check(write("[DEFAULT]\nuse_syslog = 1"), conf, lambda conf: None).warnings
    assert "use_syslog is ignored" in warning


def test_the_options_of_a_driver_that_is_off_are_not_checked(check):
    text = "[ml2_type_gre]\ntunnel_id_ranges = junk\n"
    assert "junk" in check(text).errors[0]
    report = check(text + "[ml2]\ntype_drivers = vxlan\n")
    assert report.ignored[0].endswith("tunnel_id_ranges: gre is not in [ml2] type_drivers.")
    assert report.warnings == report.errors == []


def test_a_devices_section_is_left_to_its_driver(check):
    report = check("[genericswitch:leaf1]\nip = 203.0.113.1\npassword = a$b\n")
    assert len(report.unchecked) == 1
    assert report.ignored == report.warnings == report.errors == []


def test_an_ini_file_in_a_folder(write):
    write("[DEFAULT]\nhost = a\n")
    report = config.check(["--config-dir=."], cfg.ConfigOpts(), lambda conf: None)
    assert "1.ini is not read" in report.warnings[0]


def test_a_server_logs_the_same_warnings(check, load, caplog):
    text = "[ml2]\nmechanism_driver = x\n[ml2_type_vxlan]\nvni_range = 1:9\n"
    expected = [warning.removeprefix("1") for warning in check(text).warnings]
    config.log_warnings(load(text))
    logged = [each.message for each in caplog.records if each.levelname == "WARNING"]
    assert [message.removeprefix("2") for message in logged] == expected
    assert len(expected) == 2


def test_the_sample_loads_with_every_line_uncommented(check):
    report = check(re.sub(r"(?m)^#(?=\w)", "", config.sample()))
    assert report.errors == report.warnings == []


def test_the_sample_shows_the_real_defaults(load):
    plain, written = load(""), load(re.sub(r"(?m)^#(?=\w)", "", config.sample()))
    for owner in owners():
        for conf in (plain, written):
            config.register(conf, owner.options)
        for section, opts in owner.options.items():
            for opt in opts:
                assert config.location(written, section, opt.dest).startswith("2.ini")
                if opt.sample_default is None:
                    one, other = (
                        c if section == "DEFAULT" else c[section] for c in (plain, written)
                    )
                    assert (one[opt.dest] or None) == (other[opt.dest] or None), opt.dest

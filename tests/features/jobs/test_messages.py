import pytest

from tests.sshlab import free_port


def only_line(text):
    [line] = text.splitlines()
    return line


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("  - {name: n1, cpsu: 2}", ["cpsu", "cpus"]),
        ("  - {name: n1, transport: local, mem: 4 gigs}", ["mem", "4 gigs"]),
    ],
)
def test_a_mistake_in_the_cluster_file_names_its_line_and_starts_nothing(make_lab, line, words):
    lab = make_lab()
    lab.cluster_file.write_text(f"hosts:\n{line}\n")
    outcome = lab.wb("hosts")
    assert (outcome.status, outcome.out) == (2, "")
    assert all(word in only_line(outcome.err) for word in [f"{lab.cluster_file}, line 2", *words])
    assert not lab.processes()


@pytest.mark.parametrize(
    "words", [["-c", "absent.yaml", "jobs"], ["submit", "absent.yaml"], ["run", "--stage", "absent.yaml", "--", "true"]]
)
def test_a_missing_file_is_named(make_lab, words):
    outcome = make_lab().wb(*words)
    assert (outcome.status, outcome.out) == (2, "")
    assert "absent.yaml" in only_line(outcome.err)


def test_a_refused_key_and_a_closed_port_each_get_one_line(make_lab):
    port = free_port()
    lab = make_lab({"n1": {}, "closed": {"address": "127.0.0.1", "port": port}}, ssh=True)
    lab.ssh.authorized_keys.write_text("")
    doctor = lab.wb("doctor")
    assert (doctor.status, doctor.err) == (1, "")
    refused, closed = (line for line in doctor.out.splitlines() if line.startswith("error"))
    assert "n1" in refused and str(lab.ssh.identity_file) in refused
    assert str(port) in closed and "refused the connection" in closed
    assert "Traceback" not in doctor.out + (lab.state_dir / "controller.log").read_text()

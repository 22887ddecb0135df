import re

from examples import warp_simulation


def test_the_policy_brings_every_drone_home(capsys):
    warp_simulation.main()
    first, *_, last = map(float, re.findall(r"is ([\d.]+) m", capsys.readouterr().out))
    assert first > 5 and last < 0.01

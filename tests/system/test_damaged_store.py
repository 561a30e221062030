"""What systemd makes of a daemon whose store is damaged."""


def test_a_damaged_store_fails_its_unit_without_restarts_and_says_why(host, root):
    # The relay goes last, when no machine is left to start it again by dialling its socket.
    for daemon, file in ("node", "ledger.db"), ("hub", "hub.db"), ("relay", "relay.db"):
        unit, path = f"nfltr-{daemon}.service", f"{root.state}/{daemon}/{file}"
        root.systemctl("stop", unit)
        host.run(f"echo not a database | dd of={path} conv=notrunc")
        root.systemctl("start", unit, status=1)

        facts = root.systemctl("show", "--property=SubState,NRestarts,StatusText", unit).splitlines()
        assert {"SubState=failed", "NRestarts=0"} < set(facts) and f"{path} is damaged" in str(facts)

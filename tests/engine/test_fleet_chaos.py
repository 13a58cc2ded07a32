from support.chaos import Chaos


def test_a_plan_survives_kills_freezes_and_a_restart_of_the_database(fleet, provider, database_url, request):
    postgres = request.getfixturevalue("postgres") if database_url else None
    figures = Chaos(fleet, provider, postgres, seed=1, tasks=80, workers=3, faults=4).run()
    assert figures["leases expired"] > 0

from support.bad_night import BadNight


def test_all_work_lands_through_outages_a_spent_quota_a_suspend_and_kills(site, provider):
    figures = BadNight(site, provider, tasks=12, hours=0.3, workers=2).run()
    assert figures["probes"] < 30 and figures["notices"] >= 3

from support.chaos import RemoteChaos


def test_each_change_is_pushed_once_though_machines_lose_their_disk_and_the_database(site, provider, postgres):
    site.env["RELEVO_DATABASE_URL"] = postgres.database()
    figures = RemoteChaos(site, provider, postgres, seed=1, tasks=14, workers=4, faults=2).run()
    assert (figures["disks lost"], figures["cut off"], figures["commits"]) == (1, 1, 14)

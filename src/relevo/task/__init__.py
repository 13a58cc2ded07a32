"""What every runner needs to do one claimed task: its job, journal, budget and briefing."""

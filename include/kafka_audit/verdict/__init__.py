"""From a run's findings and the site's suites to its verdict."""

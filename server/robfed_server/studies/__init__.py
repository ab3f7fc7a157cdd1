"""Statistical studies. Unlike an algorithm, a study reads each site's sums, to report on them."""

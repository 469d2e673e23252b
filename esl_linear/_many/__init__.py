"""One design fitted many times: for each response, each group or each window."""

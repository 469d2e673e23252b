"""One formula, fitted for each of many responses, groups or windows."""

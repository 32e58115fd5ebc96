def write_report(*arguments, **flags):  # FORWARD
    from edm_theory.reporting.old import write_report

    return write_report(*arguments, **flags)

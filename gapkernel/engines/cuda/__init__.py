def devices() -> list[str]:  # PLACEHOLDER
    return ["cpu"]


def take_over(best_on_cpu, recurrence, options):  # PLACEHOLDER
    return best_on_cpu

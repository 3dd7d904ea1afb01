"""The README's example. It prints the summary and saves the plot as curve.png."""

from causalfx import datasets, dose_response

fit = dose_response(
    "wt82_71 ~ treat(smkintensity82_71) + age + sex + wt71 + smokeintensity + C(education)",
    data=datasets.load("nhefs"),
)
print(fit.summary())
print(fit.conf_int(at=[-10, 0, 10]))
fit.plot().figure.savefig("curve.png", dpi=150)
print("Saved curve.png")

# mgcv's curve, averaged over the rows, for each draw in a CSV file of y, a, covariates and draw.
#   Rscript mgcv_curves.R ROWS DOSES     DOSES has the columns draw and a. It prints one mean a line.
files <- commandArgs(trailingOnly = TRUE)
rows <- read.csv(files[1])
doses <- read.csv(files[2])

term <- function(name, values) {
  distinct <- length(unique(values))
  if (distinct <= 5) name else sprintf("s(%s, bs = 'cr', k = %d)", name, min(distinct - 1, 10))
}

for (own in split(rows, rows$draw)) {
  predictors <- setdiff(names(own), c("y", "draw"))
  model <- reformulate(mapply(term, predictors, own[predictors]), "y")
  fit <- mgcv::bam(model, if (all(own$y %in% 0:1)) binomial else gaussian, own)
  for (dose in doses$a[doses$draw == own$draw[1]]) {
    cat(mean(predict(fit, transform(own, a = dose), type = "response")), "\n")
  }
}

# Wall seconds for an R peer on a CSV file whose columns are y, the treatment and covariates.
#   Rscript peers.R mgcv|grf|dbarts FILE THREADS
arguments <- commandArgs(trailingOnly = TRUE)
rows <- read.csv(arguments[2], colClasses = "numeric")
threads <- as.integer(arguments[3])
covariates <- names(rows)[-(1:2)]

additive_model <- function() {
  splines <- paste0("s(", covariates, ", bs = 'cr')", collapse = " + ")
  model <- as.formula(paste("y ~ s(dose, k = 20, bs = 'cr') +", splines))
  family <- if (all(rows$y %in% 0:1)) binomial() else gaussian()
  mgcv::bam(model, family, data = rows, discrete = nrow(rows) > 5000, nthreads = threads)
}

forest <- function() {
  grf::causal_forest(as.matrix(rows[covariates]), rows$y, rows$w, num.threads = threads)
}

# As it is used for causal effects, with its own fit of the treatment as a covariate.
bart <- function() {
  fit <- function(x, y) dbarts::bart(x, y, ntree = 200, ndpost = 500, verbose = FALSE)
  predicted <- fit(rows[covariates], rows[[2]])$yhat.train.mean
  fit(cbind(rows[-1], predicted), rows$y)
}

invisible(loadNamespace(arguments[1]))
fit <- switch(arguments[1], mgcv = additive_model, grf = forest, dbarts = bart)
repeats <- if (nrow(rows) <= 5000 || (arguments[1] == "mgcv" && nrow(rows) <= 1e5)) 3 else 1
cat(min(sapply(seq_len(repeats), function(i) system.time(fit())[["elapsed"]])))

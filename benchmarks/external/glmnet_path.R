# Times glmnet's grouped multinomial path on the files that linear.py wrote to a directory.
suppressMessages(library(glmnet))
setwd(commandArgs(TRUE)[1])
read_doubles <- function(name) readBin(name, "double", file.size(name) / 8)
y <- read_doubles("y")
X <- if (file.exists("X.mtx")) as(Matrix::readMM("X.mtx"), "CsparseMatrix") else matrix(read_doubles("X"), length(y), byrow = TRUE)
seconds <- system.time(
  fit <- glmnet(X, factor(y), family = "multinomial", type.multinomial = "grouped",
                lambda = read_doubles("alphas"), standardize = FALSE)
)[["elapsed"]]
writeBin(seconds, "seconds")
writeBin(unlist(lapply(coef(fit), function(weights) as.vector(as.matrix(weights)))), "solution")

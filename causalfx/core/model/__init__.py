"""The penalised additive model: its terms, its families and its fit."""

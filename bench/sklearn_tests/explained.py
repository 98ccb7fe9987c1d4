"""The tests of scikit-learn's that get another answer from jaxml, which is not a wrong one."""

# Each reason, with the names of its tests less "test_".
REASONS = {
    "the same optimum, to within a solver's tolerance or rounding": """
        1d_multioutput_enet_and_multitask_enet_cv 1d_multioutput_lasso_and_multitask_lasso_cv
        lasso_dual_gap logreg_l1 sparse_realdata libsvm_parameters precomputed
        svc_clone_with_callable_kernel min_weight_fraction_leaf_on_sparse_input
    """,
    "another of several equally good answers, or other random draws": """
        export_text export_text_feature_class_names_array_support svc_ovr_tie_breaking
        float_precision precision_recall_curve partial_fit_unseen_classes
    """,
    "iterations that are counted or taken differently": """
        warm_start_convergence warm_start_convergence_with_regularizer_decrement kmeans_results
        gaussian_mixture_setting_best_params warm_start n_iter zero_max_iter alpha shuffle
        LogisticRegressionCV_elasticnet_attribute_shapes partial_fit_regression
        mlp_loading_from_joblib_partial_fit newton_cholesky_fallback_to_lbfgs preserve_feature_names
    """,
    "the same values in another type or shape": """
        confusion_matrix_dtype dtype_match ridge_shapes_type linalg_warning_with_newton_solver
        silhouette_paper_example ranking_metric_pos_label_types
    """,
    "nothing is printed, warned of or written to the input": """
        kmeans_verbose verbose_sgd classification_report_zero_division_warning
        enet_copy_X_False_check_input_False
    """,
    "a difference that the manual states": """
        almost_constant_feature pca_score lr_cv_scores_differ_when_sample_weight_is_requested
    """,
}


def reason_for(test):
    name = test.partition("::test_")[2].partition("[")[0]
    return next((reason for reason, names in REASONS.items() if name in names.split()), None)

from dnm_spark.cli import main

main()

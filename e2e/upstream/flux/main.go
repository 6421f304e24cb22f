// Prints what Flux's own evaluator makes of a health check and an object, both given on standard input.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"

	"github.com/fluxcd/pkg/apis/kustomize"
	"github.com/fluxcd/pkg/runtime/cel"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

type question struct {
	Check  kustomize.CustomHealthCheck `json:"check"`
	Object unstructured.Unstructured   `json:"object"`
}

func main() {
	var asked question
	decoder := json.NewDecoder(os.Stdin)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&asked); err != nil {
		log.Fatal(err)
	}
	evaluator, err := cel.NewStatusEvaluator(&asked.Check.HealthCheckExpressions)
	if err != nil {
		log.Fatal(err)
	}
	result, err := evaluator.Evaluate(context.Background(), &asked.Object)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(result.Status)
}
